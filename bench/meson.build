endpoint_library = static_library('endpoint', 'perf/bandwidth.cpp', 'perf/endpoint.cpp', 'perf/latency.cpp',
  include_directories: root, dependencies: verbs_headers,
)

# Linked against the system's libibverbs, like any other verbs program.
setup_library = static_library('perf-setup', 'perf/options.cpp', 'perf/peer.cpp',
  include_directories: root, dependencies: [verbs_headers, cli11, fmt, json], kwargs: control_path_options,
)

roce_perf = executable('roce-perf', 'perf/main.cpp', 'perf/report.cpp', 'perf/round.cpp',
  include_directories: root, link_with: [setup_library, endpoint_library], dependencies: [system_verbs, cli11, fmt, json],
  install: true,
)

if not get_option('benchmarks')
  subdir_done()
endif

executable('io-cycle', 'io_cycle.cpp',
  include_directories: root, link_with: endpoint_library, dependencies: [roced_verbs_dep, fmt],
)
executable('key-lookup', 'key_lookup.cpp', dependencies: core_dep)

bench_programs = [
  executable('control-calls', 'control_calls.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt, threads]),
  executable('idle-qps', 'idle_qps.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: system_verbs),
  executable('read-beside-bulk', 'read_beside_bulk.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('small-messages', 'small_messages.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('longest-pause', 'longest_pause.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('two-users', 'two_users.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('window-chain', 'window_chain.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('memory-paths', 'memory_paths.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [roced_verbs_dep, fmt],
  ),
  executable('register-cost', 'register_cost.cpp',
    include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, fmt],
  ),
  executable('bare-veth', 'veth/main.cpp', 'veth/packet_link.cpp', 'veth/xdp_link.cpp',
    dependencies: [ipc_dep, dependency('libisal'), dependency('libbpf'), dependency('libxdp')],
  ),
]
