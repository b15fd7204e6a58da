# Relative to the programs, so that an installation works wherever it is put.
libraries_from_bindir = run_command('realpath', '-ms', '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_libdir, check: true,
).stdout().strip()

roce = executable('roce',
  'capture.cpp', 'doctor.cpp', 'doctor_daemon.cpp', 'doctor_host.cpp', 'fault.cpp', 'inspect.cpp', 'listings.cpp',
  'main.cpp', 'observe.cpp', 'pcapng.cpp', 'run.cpp', 'table.cpp', 'top.cpp',
  cpp_args: unhurried['cpp_args'] + ['-DROCED_LIBDIR="@0@"'.format(libraries_from_bindir)],
  override_options: unhurried['override_options'],
  dependencies: [ipc_dep, cli11, fmt, json],
  install: true,
)
