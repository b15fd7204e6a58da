# Tests of the connection manager's state machines.
cm_unit_tests = executable('cm-unit-tests',
  'handshake_test.cpp', 'ids_test.cpp', 'random_test.cpp', 'witness_test.cpp', 'world.cpp',
  dependencies: [support_dep, core_dep, cm_dep, dependency('libpcap')], override_options: quick,
)
test('cm-unit', cm_unit_tests, suite: 'cm', timeout: 300, verbose: true)
