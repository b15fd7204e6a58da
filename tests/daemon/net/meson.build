# Tests of ports, in network namespaces of their own.
net_rules_tests = executable('net-rules-tests', 'icrc_patch_test.cpp', 'rules_test.cpp',
  link_with: net_rules_library, dependencies: [support_dep, core_dep], override_options: quick,
)
test('net-rules', net_rules_tests, suite: 'net', verbose: true)

net_buffers_tests = executable('net-buffers-tests', 'buffers_test.cpp',
  dependencies: [support_dep, net_dep, core_dep, dpdk, spdlog], override_options: quick,
)
test('net-buffers', net_buffers_tests, suite: 'net', verbose: true)

device_events = shared_module('device-events', 'device_events.cpp', dependencies: threads, override_options: quick)
stuck_call = shared_module('stuck-call', 'stuck_call.cpp', dependencies: dependency('dl'), override_options: quick)
no_segmenting = shared_module('no-segmenting', 'no_segmenting.cpp', override_options: quick)
flow_rules = shared_module('flow-rules', 'flow_rules.cpp',
  dependencies: dpdk.partial_dependency(compile_args: true, includes: true), override_options: quick)
net_tests = executable('net-tests',
  'interface_test.cpp', 'links_test.cpp', 'refusals_test.cpp', 'standalone_test.cpp', 'traffic.cpp',
  'deadline_test.cpp', 'dpdk_test.cpp', 'overload_test.cpp', 'routed_test.cpp', 'take_over_test.cpp', 'selftest_test.cpp', 'udp_test.cpp',
  cpp_args: '-DROCED_DPDK_HAS_QP_FLOWS=@0@'.format(dpdk.version().version_compare('>=23.07').to_int()),
  dependencies: hosts_dep, override_options: quick,
)
test('net', net_tests, suite: 'net', timeout: 600, verbose: true,
  depends: [products, device_events, flow_rules, mishap, no_segmenting, stuck_call, roce_perf, roce_selftest],
)
