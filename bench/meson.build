endpoint_library = static_library('endpoint', 'perf/endpoint.cpp', include_directories: root, dependencies: verbs_headers)

# Linked against the system's libibverbs, like any other verbs program.
roce_perf = executable('roce-perf',
  'perf/bandwidth.cpp', 'perf/latency.cpp', 'perf/main.cpp', 'perf/options.cpp', 'perf/peer.cpp', 'perf/report.cpp',
  include_directories: root, link_with: endpoint_library, dependencies: [system_verbs, cli11, fmt, json],
  install: true,
)

executable('io-cycle', 'io_cycle.cpp',
  include_directories: root, link_with: endpoint_library, dependencies: [roced_verbs_dep, fmt],
)
executable('key-lookup', 'key_lookup.cpp', dependencies: core_dep)
