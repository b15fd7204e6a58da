cm_library = shared_library('rdmacm',
  'addresses.cpp', 'channel.cpp', 'connect.cpp', 'endpoints.cpp', 'events.cpp', 'id.cpp', 'multicast.cpp', 'newer.cpp',
  'qp.cpp', 'session.cpp', 'system.cpp',
  soversion: '1', link_with: memory_hooks,
  dependencies: [ipc_dep, cm_headers, roced_verbs_dep, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  link_args: front_link_args['librdmacm'], link_depends: front_link_depends['librdmacm'],
  build_rpath: '$ORIGIN/..:' + own_folder, install_rpath: own_folder,
  install: true, install_dir: private_libdir,
)
roced_cm_dep = declare_dependency(link_with: cm_library, dependencies: [cm_headers, roced_verbs_dep])
