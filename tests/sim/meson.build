# The directed tests, which are part of unit-tests.
sim_sources = files(
  'congestion_test.cpp', 'copied_test.cpp', 'impairment_test.cpp', 'loss_test.cpp', 'random_test.cpp',
  'requester_test.cpp', 'responder_test.cpp', 'revocation_test.cpp', 'shared_queues_test.cpp', 'sim.cpp',
  'states_test.cpp', 'unreliable_test.cpp', 'witness_test.cpp',
)

simulator = executable('simulator',
  'seeded/arena.cpp', 'seeded/checks.cpp', 'seeded/cluster.cpp', 'seeded/connections.cpp', 'seeded/leases.cpp',
  'seeded/main.cpp', 'seeded/network.cpp', 'seeded/receive_checks.cpp', 'seeded/run.cpp', 'seeded/workload.cpp',
  dependencies: core_dep, cpp_args: '-fno-lto', override_options: ['optimization=1', 'unity=on', 'unity_size=16'],
)
test('simulator', simulator, args: ['--seeds', '2000'], suite: 'unit', timeout: 600, verbose: true)
