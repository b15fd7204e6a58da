# Tests of the reports, capture and metrics.
observe_tests = executable('observe-tests', 'capture_test.cpp', 'metrics_test.cpp', 'operator.cpp', 'reports_test.cpp',
  dependencies: [system_support_dep, roced_cm_dep], override_options: quick,
)
test('observe', observe_tests, suite: 'observe', timeout: 300, verbose: true, depends: products)
