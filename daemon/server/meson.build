server_sources = files(
  'accounts.cpp', 'impatience.cpp', 'listener.cpp', 'metrics_server.cpp', 'porter.cpp', 'requests.cpp', 'server.cpp',
)
server_dependencies = [dependency('libmicrohttpd')]
