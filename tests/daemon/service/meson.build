# Tests of configuration, of running as a service, of `roce doctor`, and of what is packaged and scripted.
service_tests = executable('service-tests',
  'log_test.cpp', 'privileges_test.cpp', 'systemd_test.cpp', '../config/config_test.cpp', '../../tools/doctor_test.cpp',
  '../../packaging/manuals_test.cpp', '../../scripts/check_includes_test.cpp', '../../../daemon/service/log.cpp',
  dependencies: [hosts_dep, spdlog, boost], override_options: quick,
)
test('service', service_tests, suite: 'service', timeout: 300, verbose: true,
  depends: [products, discovery_library, roce_perf, man_pages],
)
