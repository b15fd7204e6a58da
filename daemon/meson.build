# The protocol core: no clock, no thread, no DPDK. Workers, the simulator and the benchmarks all link it.
core_dependencies = [ipc_dep, boost, fmt, dependency('zlib'), dependency('libsodium')]
core_library = static_library('core',
  'keys/binding.cpp', 'keys/carry.cpp', 'keys/explain.cpp', 'keys/key_source.cpp', 'keys/registration.cpp', 'keys/table.cpp',
  'memory/address_space.cpp', 'memory/backing.cpp', 'memory/copy.cpp', 'memory/file_mapping.cpp',
  'transport/copies/backlog.cpp', 'transport/copies/copy_queue.cpp', 'transport/copies/failure.cpp',
  'transport/copies/finish.cpp', 'transport/copies/submit.cpp', 'transport/copies/waiting_packets.cpp',
  'transport/carry.cpp', 'transport/congestion.cpp', 'transport/rate_limits.cpp',
  'transport/held_packets.cpp', 'transport/requester/peer_window.cpp', 'transport/requester/peers.cpp',
  'transport/requester/repairs.cpp',
  'transport/requester/completer.cpp', 'transport/queues/completions.cpp', 'transport/datagram.cpp',
  'transport/key_access.cpp',
  'transport/requester/key_work.cpp', 'transport/modify.cpp',
  'transport/responder/cnps.cpp', 'transport/responder/readings.cpp',
  'transport/responder/messages.cpp', 'transport/responder/out_of_sequence.cpp', 'transport/responder/replier.cpp',
  'transport/responder/saved_requests.cpp',
  'transport/requester/requester.cpp', 'transport/requester/probes.cpp',
  'transport/responder/responder.cpp', 'transport/dispatch.cpp', 'transport/queues/shared_receive_queue.cpp',
  'transport/queues/work_queues.cpp', 'transport/xrc.cpp',
  'wire/encode.cpp', 'wire/icrc.cpp', 'wire/icrc_arm.cpp', 'wire/icrc_x86.cpp', 'wire/parse.cpp',
  'worker/frame_rules.cpp', 'worker/impairment.cpp', 'worker/receiver.cpp', 'worker/scheduler.cpp',
  dependencies: core_dependencies, pic: false,
)
core_without_wait_dep = declare_dependency(link_with: core_library, dependencies: core_dependencies)
core_dep = declare_dependency(sources: files('keys/quiescence.cpp'), dependencies: core_without_wait_dep)

subdir('cm')
subdir('config')
subdir('control')
subdir('net')
subdir('observe')
subdir('server')
subdir('service')

# Linked in where it can be, so that the daemon does not depend on one version of Boost.
fibers = dependency('boost', modules: ['context'], static: true, version: boost.version(), required: false)
if not fibers.found()
  fibers = dependency('boost', modules: ['context'])
endif
daemon_dependencies = [
  version_dep, fibers, spdlog, json, cli11, cm_dep, net_dep, config_dependencies, server_dependencies,
]
daemon_dep = declare_dependency(dependencies: daemon_dependencies, link_with: [
  static_library('control', 'main.cpp',
    config_sources, service_sources, server_sources, observe_sources, control_sources,
    dependencies: [core_dependencies, daemon_dependencies], pic: false, kwargs: control_path_options,
  ),
  static_library('worker',
    'worker/fiber.cpp', 'worker/hand_off_queues.cpp',
    'worker/rx_path.cpp', 'worker/tx_path.cpp', 'worker/wakeup.cpp',
    'worker/worker.cpp',
    dependencies: [core_dependencies, fibers], pic: false,
  ),
])

roced = executable('roced', dependencies: [daemon_dep, core_dep], install: true)
