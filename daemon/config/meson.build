# Flags and the TOML file.
config_sources = files(
  'arguments.cpp', 'config_file.cpp', 'config_text.cpp', 'configure.cpp', 'cores.cpp', 'like.cpp',
  'settings.cpp',
)
config_dependencies = [dependency('tomlplusplus'), dependency('libpcre2-8')]
