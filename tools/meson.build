roce = executable('roce', 'inspect.cpp', 'main.cpp', 'run.cpp',
  cpp_args: '-DROCED_LIBDIR="@0@"'.format(get_option('prefix') / private_libdir),
  dependencies: [ipc_dep, cli11, fmt, json],
  install: true,
)
