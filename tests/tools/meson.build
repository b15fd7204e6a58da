# Tests of `roce run` and `roce cluster`, and of how failures are explained.
launch_tests = executable('launch-tests', 'cluster_test.cpp', 'run_test.cpp',
  '../daemon/observe/qp_failure_test.cpp', '../daemon/service/surroundings_test.cpp',
  dependencies: system_support_dep, override_options: quick,
)
test('launch', launch_tests, suite: 'launch', timeout: 600, verbose: true, depends: products)

faults_tests = executable('faults-tests', 'like_test.cpp', 'rails_test.cpp', 'rules_test.cpp', 'trace_test.cpp',
  dependencies: system_support_dep, override_options: quick,
)
test('faults', faults_tests, suite: 'faults', timeout: 600, verbose: true, depends: products)

check_tests = executable('check-tests', 'check_test.cpp', dependencies: system_support_dep, override_options: quick)
test('check', check_tests, suite: 'check', timeout: 600, verbose: true, depends: products)
