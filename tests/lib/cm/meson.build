# Tests of librdmacm, and of the programs that use it.
cm_stages = executable('cm-stages', 'stages.c', dependencies: [system_verbs, system_cm], override_options: quick)
cm_system_tests = executable('cm-system-tests',
  'ends.cpp', 'events_test.cpp', 'library_test.cpp', 'programs_test.cpp', 'scale_test.cpp', 'stages_test.cpp',
  dependencies: [system_support_dep, roced_cm_dep], override_options: quick,
)
test('cm-system', cm_system_tests, suite: 'cm', timeout: 900, verbose: true, depends: [products, cm_stages])
