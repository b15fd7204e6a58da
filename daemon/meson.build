# The protocol core: no clock, no thread, no DPDK. Workers, the simulator and the benchmarks all link it.
core_dependencies = [ipc_dep, boost, fmt, dependency('libisal'), dependency('libsodium')]
core_library = static_library('core',
  'keys/binding.cpp', 'keys/explain.cpp', 'keys/key_source.cpp', 'keys/registration.cpp', 'keys/table.cpp',
  'memory/address_space.cpp', 'memory/backing.cpp',
  'transport/completer.cpp', 'transport/completions.cpp', 'transport/key_access.cpp', 'transport/key_work.cpp',
  'transport/modify.cpp', 'transport/replier.cpp', 'transport/requester.cpp', 'transport/responder.cpp',
  'transport/service.cpp', 'transport/work_queues.cpp',
  'wire/encode.cpp', 'wire/icrc.cpp', 'wire/icrc_x86.cpp', 'wire/parse.cpp',
  'worker/scheduler.cpp',
  dependencies: core_dependencies, pic: false,
)
core_without_wait_dep = declare_dependency(link_with: core_library, dependencies: core_dependencies)
core_dep = declare_dependency(sources: files('keys/quiescence.cpp'), dependencies: core_without_wait_dep)

dpdk = dependency('libdpdk', include_type: 'system')
net_library = static_library('net', 'net/eal.cpp', 'net/link_queue.cpp', 'net/network.cpp',
  dependencies: [core_dependencies, dpdk], pic: false,
)

daemon_dependencies = [spdlog, json, cli11, dpdk.partial_dependency(link_args: true, links: true),
  cpp.find_library('rte_net_ring')]
daemon_library = static_library('daemon', 'config.cpp', 'main.cpp',
  'control/client_keys.cpp', 'control/client_queues.cpp', 'control/listener.cpp', 'control/nic.cpp',
  'control/refusal_log.cpp', 'control/reports.cpp', 'control/requests.cpp', 'control/server.cpp',
  'worker/intake.cpp', 'worker/sleeper.cpp', 'worker/worker.cpp',
  dependencies: [core_dependencies, daemon_dependencies], pic: false,
)
daemon_dep = declare_dependency(link_with: [daemon_library, net_library], dependencies: daemon_dependencies)

roced = executable('roced', dependencies: [daemon_dep, core_dep], install: true)
