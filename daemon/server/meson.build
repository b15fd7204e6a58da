server_sources = files(
  'accounts.cpp', 'ancestor.cpp', 'close_timeout.cpp', 'listener.cpp', 'metrics_server.cpp',
  'descriptor_receiver.cpp', 'requests.cpp', 'server.cpp', 'server_take_over.cpp', 'take_over.cpp',
)
server_dependencies = [dependency('libmicrohttpd')]
