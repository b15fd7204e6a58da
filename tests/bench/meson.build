bench_tests = executable('bench-tests', 'harness_test.cpp', 'perf_test.cpp',
  dependencies: system_support_dep, override_options: quick,
)
test('bench', bench_tests, suite: 'bench', timeout: 600, verbose: true, depends: [roced, roce, roce_perf, bench_programs])
