# librdmacm.so.1, which stands in front of the system's as our libibverbs does.
system_cm_file = system_cm.get_variable(pkgconfig: 'libdir') / 'librdmacm.so.1'

cm_alias = 'librdmacm-system.so'
cm_alias_link = custom_target('cm-alias-link', output: cm_alias, command: ['ln', '-sfn', system_cm_file, '@OUTPUT@'])
cm_alias_stub = custom_target('cm-alias-stub', output: 'alias-stub.elf',
  command: [meson.get_compiler('c').cmd_array(), '-shared', '-nostdlib', '-Wl,-soname,' + cm_alias,
    '-x', 'c', '/dev/null', '-o', '@OUTPUT@'],
)
install_symlink(cm_alias, install_dir: private_libdir, pointing_to: system_cm_file)

cm_version_script = custom_target('cm-version-script', output: 'librdmacm.map', input: system_cm_file, capture: true,
  command: [find_program('../version-script'), '@INPUT@'],
)

cm_library = shared_library('rdmacm',
  'addresses.cpp', 'channel.cpp', 'connect.cpp', 'endpoints.cpp', 'events.cpp', 'id.cpp', 'multicast.cpp', 'qp.cpp',
  'session.cpp', 'system.cpp',
  soversion: '1',
  dependencies: [ipc_dep, cm_headers, roced_verbs_dep, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--version-script=' + cm_version_script.full_path(), '-Wl,-z,now,-z,nodelete',
    '-Wl,--push-state,--no-as-needed,' + cm_alias_stub.full_path() + ',--pop-state'],
  link_depends: [cm_version_script, cm_alias_stub, cm_alias_link],
  build_rpath: '$ORIGIN', install_rpath: '$ORIGIN',
  install: true, install_dir: private_libdir,
)
roced_cm_dep = declare_dependency(link_with: cm_library, dependencies: [cm_headers, roced_verbs_dep])
