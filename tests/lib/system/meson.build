# Programs that bring their own rdma-core. The tests compile opens_device.c again, in each way of linking.
opens_device = executable('opens-device', 'opens_device.c', dependencies: system_verbs)
calls_verb = executable('calls-verb', 'calls_verb.c', dependencies: [verbs_headers, dependency('dl')])
loading_tests = executable('loading-tests',
  'conda_test.cpp', 'loading_test.cpp', 'sysfs_test.cpp', 'ucx_test.cpp', 'valgrind_test.cpp',
  dependencies: hosts_dep, override_options: quick,
)
test('loading', loading_tests, suite: 'loading', timeout: 600, verbose: true, depends: [products, opens_device, calls_verb])
