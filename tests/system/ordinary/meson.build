# Linked against the system's libibverbs, so that it runs on any device.
ordinary_programs = []
foreach suffix, sanitizer : {'': [], '-asan': ['-fsanitize=address'], '-tsan': ['-fsanitize=thread']}
  ordinary_programs += executable('ordinary-programs' + suffix,
    'advice.cpp', 'crossings.cpp', 'interruptions.cpp', 'kernel.cpp', 'main.cpp', 'model.cpp', 'ordering.cpp', 'pins.cpp',
    'process_life.cpp', 'scene.cpp', 'stale_keys.cpp', 'words.cpp',
    include_directories: root, cpp_args: ['-fno-lto', '-fno-builtin', sanitizer], link_args: sanitizer,
    dependencies: [system_verbs, threads], override_options: suffix == '' ? computing : quick,
  )
endforeach
ordinary_tests = executable('ordinary-tests', 'applications_test.cpp', 'ordinary_test.cpp',
  dependencies: system_support_dep, override_options: quick)
test('ordinary', ordinary_tests, suite: 'system', timeout: 600, verbose: true, depends: [products, ordinary_programs])
