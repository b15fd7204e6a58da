# Tests of ports, in network namespaces of their own.
products = [roced, roce, verbs_library, cm_library, discovery_library]
hosts_dep = declare_dependency(
  link_with: static_library('hosts', 'hosts.cpp', dependencies: system_support_dep, override_options: quick),
  dependencies: system_support_dep,
)

net_rules_tests = executable('net-rules-tests', 'rules_test.cpp',
  link_with: net_rules_library, dependencies: [support_dep, core_dep], override_options: quick,
)
test('net-rules', net_rules_tests, suite: 'net', verbose: true)

net_tests = executable('net-tests',
  'interface_test.cpp', 'links_test.cpp', 'refusals_test.cpp', 'standalone_test.cpp', 'traffic.cpp',
  dependencies: hosts_dep, override_options: quick,
)
test('net', net_tests, suite: 'net', timeout: 600, verbose: true, depends: products)

# Tests against Linux's Soft-RoCE and a PCI NIC, in an emulated guest.
window_peer = executable('window-peer', '../guest/window_peer.cpp',
  include_directories: root, link_with: [setup_library, endpoint_library], dependencies: [system_verbs, fmt, json],
  override_options: quick,
)
guest_tests = executable('guest-tests', '../guest/guest_test.cpp', '../guest/lab.cpp',
  dependencies: hosts_dep, override_options: quick,
)
test('guest', guest_tests, suite: 'guest', timeout: 900, verbose: true, depends: [products, window_peer])
