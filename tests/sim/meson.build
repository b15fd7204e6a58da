# The seeded simulator.
simulator = executable('simulator',
  'seeded/arena.cpp', 'seeded/checks.cpp', 'seeded/cluster.cpp', 'seeded/connections.cpp', 'seeded/leases.cpp',
  'seeded/main.cpp', 'seeded/network.cpp', 'seeded/receive_checks.cpp', 'seeded/run.cpp', 'seeded/take_over.cpp', 'seeded/workload.cpp',
  dependencies: core_dep, cpp_args: '-fno-lto', override_options: ['optimization=1', 'unity=on', 'unity_size=16'],
)
test('simulator', simulator, args: ['--seeds', '2000'], suite: 'unit', timeout: 600, verbose: true)
