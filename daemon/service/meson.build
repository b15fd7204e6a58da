# Configuration, logging, privileges and systemd.
service_sources = files(
  'arguments.cpp', 'config_file.cpp', 'config_text.cpp', 'configure.cpp', 'cores.cpp', 'log.cpp', 'privileges.cpp',
  'settings.cpp', 'suggest.cpp', 'supervisor.cpp',
)
# Only for linking: toml++'s definitions would otherwise go to every file of the daemon.
service_dependencies = [dependency('libsystemd'), dependency('tomlplusplus').partial_dependency(link_args: true, includes: true)]
