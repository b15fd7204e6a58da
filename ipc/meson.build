ipc_dep = declare_dependency(
  link_with: static_library('ipc', 'connection.cpp', 'support/mapping.cpp', 'socket.cpp', 'support/suggest.cpp', 'support/units.cpp',
    include_directories: root, dependencies: verbs_headers, gnu_symbol_visibility: 'hidden'),
  include_directories: root,
  dependencies: [verbs_headers, threads],
)
