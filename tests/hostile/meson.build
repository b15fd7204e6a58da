# Tests with clients that misbehave, and the soak test.
hostile_tests = executable('hostile-tests',
  'clients_test.cpp', 'death_test.cpp', 'quotas_test.cpp', 'slow_file.cpp', 'soak_client.cpp', 'soak_test.cpp',
  'stall_test.cpp', 'stalled_worker_test.cpp', 'doorbell_test.cpp',
  dependencies: system_support_dep, override_options: quick,
)
test('hostile', hostile_tests, suite: 'hostile', timeout: 600, verbose: true, depends: [roced, roce])

# scripts/fuzz builds these, with clang. They are named here so that lint finds their flags.
static_library('fuzz-sources',
  '../fuzz/cm_fuzz.cpp', '../fuzz/control_fuzz.cpp', '../fuzz/frames_fuzz.cpp', '../fuzz/main.cpp', '../fuzz/rig.cpp',
  '../fuzz/work_fuzz.cpp',
  dependencies: [core_dependencies, spdlog], build_by_default: false,
)
