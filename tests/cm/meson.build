# Tests of the connection manager, and of the programs that use it.
cm_unit_tests = executable('cm-unit-tests',
  'handshake_test.cpp', 'ids_test.cpp', 'random_test.cpp', 'witness_test.cpp', 'world.cpp',
  dependencies: [support_dep, core_dep, cm_dep, dependency('libpcap')], override_options: quick,
)
test('cm-unit', cm_unit_tests, suite: 'cm', timeout: 300, verbose: true)

cm_system_tests = executable('cm-system-tests', 'ends.cpp', 'library_test.cpp', 'programs_test.cpp', 'scale_test.cpp',
  dependencies: [system_support_dep, roced_cm_dep], override_options: quick,
)
test('cm-system', cm_system_tests, suite: 'cm', timeout: 900, verbose: true, depends: [roced, roce, discovery_library])
