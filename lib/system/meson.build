# What programs look for in sysfs and /dev. It is preloaded into programs that have no sanitizer, so it has none.
discovery_library = shared_module('roced-discovery', 'discovery/interfaces.cpp', 'discovery/paths.cpp',
  include_directories: root, dependencies: dependency('dl'), link_whole: memory_hooks,
  cpp_args: ['-fno-exceptions', '-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
  override_options: ['b_sanitize=none', 'b_lto=false'],
  gnu_symbol_visibility: 'hidden',
  install: true, install_dir: private_libdir,
)
