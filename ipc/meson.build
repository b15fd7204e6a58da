ipc_dep = declare_dependency(
  link_with: static_library('ipc', 'connection.cpp', 'support/mapping.cpp', 'socket.cpp', 'support/suggest.cpp', 'support/units.cpp',
    include_directories: root, dependencies: verbs_headers, gnu_symbol_visibility: 'hidden'),
  include_directories: root,
  dependencies: [verbs_headers, threads],
)

version_dep = declare_dependency(link_with: static_library('version',
  vcs_tag(command: ['git', 'rev-parse', '--short=12', 'HEAD'], fallback: 'unknown', input: 'version.cpp.in', output: 'version.cpp'),
  include_directories: root, cpp_args: '-fno-lto', override_options: ['unity=off'],
))
