# Relative to the programs, so that an installation works wherever it is put.
libraries_from_bindir = run_command('realpath', '-ms', '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true,
).stdout().strip()

roce = executable('roce',
  'observe/capture.cpp', 'doctor/doctor.cpp', 'doctor/daemon_checks.cpp', 'doctor/host_checks.cpp',
  'doctor/port_checks.cpp', 'fault.cpp',
  'faults/rule_commands.cpp', 'faults/rule_text.cpp', 'faults/rule_totals.cpp', 'faults/sweep.cpp',
  'trace/chrome_json.cpp', 'trace/timeline.cpp',
  'observe/inspect.cpp', 'observe/listings.cpp',
  'main.cpp', 'observe/observe.cpp', 'observe/pcapng.cpp', 'program_file.cpp', 'run.cpp',
  'observe/table.cpp', 'observe/top.cpp',
  'cluster/commands.cpp', 'cluster/host.cpp', 'cluster/isolation.cpp', 'cluster/links.cpp',
  'cluster/remote_command.cpp', 'cluster/sockets.cpp', 'cluster/supervisor.cpp',
  'check/checked_run.cpp', 'check/collector.cpp', 'check/options.cpp', 'check/report.cpp', 'check/suppressions.cpp',
  'check/symbols.cpp',
  'launch/daemon_log.cpp', 'launch/environment.cpp', 'launch/launch.cpp', 'launch/options.cpp',
  'launch/own_daemon.cpp', 'launch/process.cpp', 'launch/run_record.cpp',
  cpp_args: control_path_options['cpp_args'] + ['-DROCED_LIBDIR="@0@"'.format(libraries_from_bindir)],
  override_options: control_path_options['override_options'],
  dependencies: [ipc_dep, version_dep, boost, cli11, fmt, json, dependency('libmnl'), dependency('libdw')],
  install: true,
)

# Linked against the system's libraries, like any other verbs program.
roce_selftest = executable('roce-selftest', 'selftest/connection.cpp', 'selftest/main.cpp', 'selftest/measure.cpp',
  dependencies: [ipc_dep, version_dep, system_verbs, system_cm, cli11, fmt, json, threads], kwargs: control_path_options, install: true,
)
