# Tests of configuration, of running as a service, and of `roce doctor`.
service_tests = executable('service-tests',
  '../config/config_test.cpp', '../../tools/doctor_test.cpp', 'log_test.cpp', '../../packaging/manuals_test.cpp',
  'privileges_test.cpp',
  'systemd_test.cpp',
  '../../../daemon/service/log.cpp',
  dependencies: [hosts_dep, spdlog, boost], override_options: quick,
)
test('service', service_tests, suite: 'service', timeout: 300, verbose: true,
  depends: [products, discovery_library, roce_perf, man_pages],
)
