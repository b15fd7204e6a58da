system_verbs_file = system_verbs.get_variable(pkgconfig: 'libdir') / 'libibverbs.so.1'

# The system's library is loaded under this name, as a dependency of ours. To name it we link against an empty stub.
alias = 'libibverbs-system.so'
alias_link = custom_target('alias-link', output: alias, command: ['ln', '-sfn', system_verbs_file, '@OUTPUT@'])
alias_stub = custom_target('alias-stub', output: 'alias-stub.elf',
  command: [meson.get_compiler('c').cmd_array(), '-shared', '-nostdlib', '-Wl,-soname,' + alias,
    '-x', 'c', '/dev/null', '-o', '@OUTPUT@'],
)
install_symlink(alias, install_dir: private_libdir, pointing_to: system_verbs_file)

version_script = custom_target('version-script', output: 'libibverbs.map', input: system_verbs_file, capture: true,
  command: [find_program('version-script'), '@INPUT@'],
)

sharing_dep = declare_dependency(dependencies: [ipc_dep, boost],
  link_with: static_library('sharing',
    'memory/arena.cpp', 'memory/fork_snapshot.cpp', 'memory/page_ledger.cpp', 'memory/process_maps.cpp',
    'memory/sharing.cpp', 'memory/write_guard.cpp',
    dependencies: [ipc_dep, boost], gnu_symbol_visibility: 'hidden',
  ),
)

public_headers = include_directories('include')
verbs_library = shared_library('ibverbs',
  'addresses.cpp', 'builder.cpp', 'context.cpp', 'cq.cpp', 'devices.cpp', 'domains.cpp', 'events.cpp', 'extensions.cpp',
  'forward.cpp', 'loss.cpp', 'poll.cpp', 'pool.cpp', 'port.cpp', 'post.cpp', 'qp.cpp', 'queries.cpp', 'regions.cpp', 'srq.cpp',
  'unsupported.cpp',
  soversion: '1',
  include_directories: public_headers,
  dependencies: [sharing_dep, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  # It stays loaded because its fork handlers must, and binds at once because lazy binding writes to memory at
  # moments when that may be write-protected.
  link_args: ['-Wl,--version-script=' + version_script.full_path(), '-Wl,-z,now,-z,nodelete',
    '-Wl,--push-state,--no-as-needed,' + alias_stub.full_path() + ',--pop-state'],
  link_depends: [version_script, alias_stub, alias_link],
  build_rpath: '$ORIGIN', install_rpath: '$ORIGIN',
  install: true, install_dir: private_libdir,
)
roced_verbs_dep = declare_dependency(link_with: verbs_library, include_directories: public_headers,
  dependencies: verbs_headers,
)

install_headers('include/roced/verbs.h', subdir: 'roced')
# One file for the build tree (build/lib/roced.pc) and one to install.
foreach output, folders : {
  'roced.pc': [meson.current_source_dir() / 'include', meson.current_build_dir()],
  'installed.pc': [get_option('prefix') / get_option('includedir'), get_option('prefix') / private_libdir],
}
  file = configure_file(input: 'roced.pc.in', output: output,
    configuration: {'includedir': folders[0], 'libdir': folders[1], 'version': meson.project_version()},
  )
endforeach
install_data(file, rename: 'roced.pc', install_dir: get_option('libdir') / 'pkgconfig')

subdir('cm')
subdir('discovery')
