# Linked against the system's libibverbs, so that it runs on any device.
ordinary_programs = executable('ordinary-programs',
  'advice.cpp', 'kernel.cpp', 'main.cpp', 'model.cpp', 'ordering.cpp', 'pins.cpp', 'process_life.cpp', 'scene.cpp',
  'stale_keys.cpp', 'words.cpp',
  include_directories: root, cpp_args: ['-fno-lto', '-fno-builtin'], dependencies: [system_verbs, threads],
  override_options: computing,
)
ordinary_tests = executable('ordinary-tests', 'applications_test.cpp', 'ordinary_test.cpp',
  meson.project_source_root() / 'daemon/memory/kernel_copy.cpp',
  dependencies: system_support_dep, override_options: quick)
test('ordinary', ordinary_tests, suite: 'system', timeout: 600, verbose: true, depends: [products, ordinary_programs])
