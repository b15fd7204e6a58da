# Flags and the TOML file.
config_sources = files(
  'arguments.cpp', 'config_file.cpp', 'config_text.cpp', 'configure.cpp', 'cores.cpp', 'like.cpp',
  'settings.cpp',
)
# Only for linking: toml++'s definitions would otherwise go to every file of the daemon.
config_dependencies = [dependency('tomlplusplus').partial_dependency(link_args: true, includes: true)]
config_dependencies += dependency('libpcre2-8')
