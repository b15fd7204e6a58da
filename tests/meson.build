# Tests take far longer to compile than to run, so only those that compute much get a little of the optimiser, and
# under a sanitizer not even those.
quick = ['optimization=0']
computing = get_option('b_sanitize') == 'none' ? ['optimization=1'] : quick
paths = ['-DROCED_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  '-DROCED_BUILD_DIR="@0@"'.format(meson.project_build_root()), '-fno-lto']

catch2 = dependency('catch2')
support_dep = declare_dependency(
  link_with: [
    static_library('test-main', 'support/main.cpp',
      cpp_args: ['-fno-lto', '-fno-sanitize=all'], include_directories: root, dependencies: catch2, override_options: quick,
    ),
    static_library('test-support', 'support/common.cpp',
      cpp_args: paths, include_directories: root, dependencies: catch2, override_options: ['optimization=1'],
    ),
  ],
  compile_args: paths, include_directories: root, dependencies: catch2,
)

subdir('sim')
subdir('daemon/transport')
unit_tests = executable('unit-tests',
  'ipc/support/assert_test.cpp',
  'daemon/keys/model_test.cpp', 'daemon/keys/table_test.cpp', 'lib/memory/process_maps_test.cpp',
  '../lib/memory/process_maps.cpp',
  'daemon/memory/backing_test.cpp',
  'daemon/worker/impairment_test.cpp', 'sim/sim.cpp', transport_test_sources, 'daemon/wire/wire_test.cpp',
  dependencies: [support_dep, core_dep, dependency('libisal'), dependency('libpcap')], override_options: computing,
)
test('unit', unit_tests, args: '~[long]', suite: 'unit', timeout: 600, verbose: true)
# These repeat a few steps millions of times, which takes minutes in a build that is not optimised.
test('unit-long', unit_tests, args: '[long]', suite: 'unit', timeout: 600, verbose: true)

race_tests = executable('race-tests', 'daemon/keys/race_test.cpp',
  dependencies: [support_dep, core_dep], override_options: quick)
test('race', race_tests, suite: 'race', timeout: 600, verbose: true)

system_support_dep = declare_dependency(
  link_with: static_library('system-support', 'support/daemon.cpp', 'support/verbs.cpp',
    dependencies: [support_dep, roced_verbs_dep, ipc_dep, json], override_options: quick,
  ),
  dependencies: [support_dep, roced_verbs_dep, ipc_dep, fmt, json],
)

products = [roced, roce, verbs_library, cm_library, discovery_library, redirect_library, heap_library]
hosts_dep = declare_dependency(
  link_with: static_library('hosts', 'support/hosts.cpp', dependencies: system_support_dep, override_options: quick),
  dependencies: system_support_dep,
)

without_wait = executable('roced-without-wait', 'system/without_wait.cpp',
  dependencies: [daemon_dep, core_without_wait_dep])
system_tests = executable('system-tests',
  'system/access_test.cpp', 'system/bad_input_test.cpp', 'system/library_test.cpp',
  'system/memory_test.cpp', 'system/programs_test.cpp', 'system/regions_test.cpp', 'system/revocation_test.cpp',
  'system/stories_test.cpp', 'system/transport_test.cpp', 'system/windows_test.cpp',
  'system/engine_test.cpp', 'system/events_test.cpp', 'lib/memory/libc_calls_test.cpp',
  'system/first_thread_test.cpp',
  'system/faults_test.cpp', 'system/limits_test.cpp', 'system/on_demand_test.cpp', 'system/pyverbs_test.cpp',
  'system/queues_test.cpp', 'system/unreliable_test.cpp', 'system/workers_test.cpp',
  'system/xrc_test.cpp', 'system/device_memory_test.cpp', 'system/import_test.cpp', 'system/moderation_test.cpp',
  'system/strict_queues_test.cpp', '../lib/memory/process_maps.cpp',
  dependencies: system_support_dep, override_options: quick,
)
test('system', system_tests, suite: 'system', timeout: 1200, verbose: true, depends: [products, roce_perf, without_wait])
# Left out are tests of size, and those whose daemon `roce run --private` starts.
test('system-4-workers', system_tests, suite: 'system', timeout: 1200, verbose: true,
  depends: [products, roce_perf, without_wait], env: {'ROCED_TEST_WORKERS': '4'},
  args: ['--filenames-as-tags', 
    '~[#limits_test]', '~*2 GiB*', '~*2^24*', '~*000 live regions*', '~stock programs finish with default*'],
)

mishap = shared_module('mishap', 'daemon/server/mishap.cpp', override_options: ['b_sanitize=none', 'b_lto=false'])
take_over_tests = executable('take-over-tests', 'daemon/server/take_over_test.cpp',
  dependencies: hosts_dep, override_options: quick,
)
test('take-over', take_over_tests, suite: 'service', timeout: 300, verbose: true, depends: [products, mishap])

subdir('system/ordinary')
subdir('daemon/cm')
subdir('lib/cm')
subdir('lib/system')
subdir('daemon/net')
subdir('guest')
subdir('bench')
subdir('daemon/service')
subdir('daemon/observe')
subdir('tools')
subdir('hostile')
