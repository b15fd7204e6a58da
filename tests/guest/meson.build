# Tests against Linux's Soft-RoCE and a PCI NIC, in an emulated guest.
peer_programs = []
foreach name : ['probing', 'window']
  peer_programs += executable(name + '-peer', name + '_peer.cpp',
    include_directories: root, link_with: [setup_library, endpoint_library], dependencies: [system_verbs, fmt, json],
    override_options: quick,
  )
endforeach
guest_tests = executable('guest-tests', 'guest_test.cpp', 'bond_test.cpp', 'drivers_test.cpp', 'iser_test.cpp', 'lab.cpp',
  dependencies: hosts_dep, override_options: quick,
)
test('guest', guest_tests, suite: 'guest', timeout: 1200, verbose: true, depends: [products, roce_selftest, peer_programs])
