# Each library stands in front of the system's, which is loaded under an alias, as a dependency of ours. To name that we
# link against an empty stub. Ours stay loaded because their fork handlers must, and bind at once because lazy binding
# writes to memory at moments when that may be write-protected.
#
# A program may bring a newer C++ runtime than the system's, and load it after us. So ours contain their libstdc++, and
# have DT_RPATH, under which libgcc_s is looked for along the program's own path too.
#
# The loader reads 16 bytes past a $ in that path, which valgrind reports unless the string is that long.
own_folder = '$ORIGIN/././././././././././././.'
front_link_args = {}
front_link_depends = {}
foreach name, system : {'libibverbs': system_verbs, 'librdmacm': system_cm}
  file = system.get_variable(pkgconfig: 'libdir') / name + '.so.1'
  alias = name + '-system.so'
  link = custom_target(output: alias, command: ['ln', '-sfn', file, '@OUTPUT@'])
  install_symlink(alias, install_dir: private_libdir, pointing_to: file)
  stub = custom_target(output: name + '-stub.so', install: true, install_dir: private_libdir,
    command: [meson.get_compiler('c').cmd_array(), '-shared', '-nostdlib', '-Wl,-soname,' + alias,
      '-x', 'c', '/dev/null', '-o', '@OUTPUT@'],
  )
  versions = custom_target(output: name + '.map', input: file, capture: true,
    command: [find_program('system/version-script'), '@INPUT@'],
  )
  front_link_args += {name: ['-Wl,--version-script=' + versions.full_path(), '-Wl,-z,now,-z,nodelete',
    '-static-libstdc++', '-Wl,--exclude-libs=libstdc++.a,--disable-new-dtags',
    '-Wl,--push-state,--no-as-needed,' + stub.full_path() + ',--pop-state']}
  front_link_depends += {name: [versions, stub, link]}
endforeach

# These run before any sanitizer has started, and in programs that have none.
memory_hooks = static_library('memory-hooks', 'memory/hooks.cpp', 'memory/libc_calls.cpp',
  include_directories: root, cpp_args: ['-fno-exceptions', '-U_FORTIFY_SOURCE', '-fno-sanitize=all', '-fno-lto'],
  gnu_symbol_visibility: 'hidden', override_options: ['unity=off'],  # librdmacm takes only the second
)
# It runs with no thread-local storage, so the compiler must add nothing that needs any, nor leave a call out of line.
engine_task = static_library('engine-task', 'memory/engine/engine_task.cpp',
  include_directories: root, gnu_symbol_visibility: 'hidden',
  cpp_args: ['-fno-exceptions', '-fno-stack-protector', '-fno-builtin', '-U_GLIBCXX_ASSERTIONS',
    host_machine.cpu_family() == 'aarch64' ? '-mno-outline-atomics' : []],
  override_options: ['b_sanitize=none', 'b_lto=false', 'b_coverage=false', 'optimization=2'],
)
memory_dep = declare_dependency(dependencies: [ipc_dep, boost, dependency('dl')],
  link_with: static_library('memory',
    'memory/arena.cpp', 'memory/engine/copy_engine.cpp', 'memory/fork_snapshot.cpp', 'memory/moved_pages.cpp',
    'memory/page_ledger.cpp', 'memory/process_maps.cpp', 'memory/region_memory.cpp', 'memory/shared_files.cpp',
    'memory/write_guard.cpp',
    link_with: engine_task, dependencies: [ipc_dep, boost], gnu_symbol_visibility: 'hidden',
  ),
)

check_library = static_library('check',
  'check/buffers.cpp', 'check/check.cpp', 'check/checked_cq.cpp', 'check/checker.cpp', 'check/device_access.cpp',
  'check/held_posts.cpp', 'check/keys.cpp', 'check/other_tools.cpp', 'check/reporter.cpp', 'check/saved_bytes.cpp',
  'check/work_queues.cpp',
  dependencies: [memory_dep, verbs_headers], cpp_args: ['-fno-lto'], gnu_symbol_visibility: 'hidden',
)
# Preloaded by `roce --check`. Sanitizers follow frame pointers through it.
heap_library = shared_module('roced-heap', 'check/heap_hooks.cpp',
  include_directories: root, dependencies: dependency('dl'),
  cpp_args: ['-fno-exceptions', '-fno-builtin', '-fno-omit-frame-pointer'], link_args: ['-Wl,-z,now,-z,initfirst'],
  override_options: ['b_sanitize=none', 'b_lto=false', 'optimization=2'], gnu_symbol_visibility: 'hidden',
  install: true, install_dir: private_libdir,
)

public_headers = include_directories('include')
verbs_library = shared_library('ibverbs',
  'verbs/addresses.cpp', 'datapath/builder.cpp', 'objects/context.cpp', 'objects/inspection.cpp',
  'objects/rules.cpp', 'objects/strict_queues.cpp', 'verbs/cq.cpp', 'verbs/devices.cpp',
  'verbs/domains.cpp', 'verbs/events.cpp', 'extensions/extensions.cpp',
  'system/forward.cpp', 'datapath/daemon_gone.cpp', 'datapath/poll.cpp', 'extensions/pool.cpp', 'verbs/port.cpp',
  'datapath/post.cpp', 'verbs/qp.cpp', 'verbs/queries.cpp',
  'verbs/regions.cpp', 'verbs/srq.cpp',
  'objects/event_reader.cpp', 'verbs/newer.cpp', 'verbs/unsupported.cpp', 'verbs/xrc.cpp',
  'verbs/device_memory.cpp', 'verbs/imports.cpp',
  soversion: '1',
  include_directories: public_headers,
  dependencies: memory_dep, link_whole: memory_hooks, link_with: check_library,
  gnu_symbol_visibility: 'hidden',
  link_args: front_link_args['libibverbs'], link_depends: front_link_depends['libibverbs'],
  build_rpath: own_folder, install_rpath: own_folder,
  install: true, install_dir: private_libdir,
)
roced_verbs_dep = declare_dependency(link_with: verbs_library, include_directories: public_headers,
  dependencies: verbs_headers,
)

install_headers('include/roced/verbs.h', subdir: 'roced')
# One file for the build tree (build/lib/roced.pc) and one to install.
foreach output, folders : {
  'roced.pc': [meson.current_source_dir() / 'include', meson.current_build_dir()],
  'installed.pc': [get_option('prefix') / get_option('includedir'), get_option('prefix') / private_libdir],
}
  file = configure_file(input: 'roced.pc.in', output: output,
    configuration: {'includedir': folders[0], 'libdir': folders[1], 'version': meson.project_version()},
  )
endforeach
install_data(file, rename: 'roced.pc', install_dir: get_option('libdir') / 'pkgconfig')

subdir('cm')
subdir('system')

# In the build tree as in an installation, the libraries are found in one folder.
cm_links = []
foreach name : ['librdmacm.so', 'librdmacm.so.1']
  cm_links += custom_target(output: name, command: ['ln', '-sfn', 'cm/librdmacm.so.1', '@OUTPUT@'], depends: cm_library,
    build_by_default: true,
  )
endforeach

# Preloaded, to bring a program's calls to those libraries. Its tail calls need the optimiser.
redirect_library = shared_module('roced-redirect',
  'system/redirect/deep_binding.cpp', 'system/redirect/entry.cpp', 'system/redirect/lookups.cpp',
  custom_target(output: 'entries.cpp', input: [verbs_library, cm_library], capture: true,
    command: [find_program('system/redirect/list-entries'), '@INPUT@'],
  ),
  include_directories: root, dependencies: dependency('dl'), link_depends: cm_links,
  cpp_args: ['-fno-exceptions'], link_args: ['-Wl,-z,now'],
  override_options: ['b_sanitize=none', 'b_lto=false', 'b_coverage=false', 'optimization=2'],
  gnu_symbol_visibility: 'hidden',
  install: true, install_dir: private_libdir,
)
