dpdk = dependency('libdpdk', include_type: 'system')
kernel_libraries = [dependency('libmnl'), dependency('libbpf'), dependency('libxdp')]

# The rules of a port, which need neither DPDK nor the kernel.
net_rules_library = static_library('net-rules', 'device.cpp', 'ip/ip_host.cpp', 'ip/neighbours.cpp', 'options.cpp',
  'queues/receive_filter.cpp', 'udp/icrc_patch.cpp',
  dependencies: core_dependencies, pic: false,
)
find_program('clang')  # for bpf/embed
bpf_programs = []
foreach name : ['discard', 'steer']
  bpf_programs += custom_target(input: 'kernel/bpf' / name + '.bpf.c', output: name + '_bpf.c', capture: true,
    command: [find_program('kernel/bpf/embed'), '@INPUT@'], depend_files: 'kernel/bpf/match.h',
  )
endforeach

net_library = static_library('net', bpf_programs,
  'driver_deadline.cpp', 'log.cpp', 'network.cpp', 'port.cpp', 'standalone_port.cpp',
  'dpdk/dpdk_device.cpp', 'dpdk/dpdk_needs.cpp', 'dpdk/dpdk_port.cpp', 'dpdk/dpdk_queue.cpp',
  'dpdk/eal.cpp', 'dpdk/last_words.cpp', 'dpdk/qp_flows.cpp', 'dpdk/ring_ports.cpp',
  'kernel/host_addresses.cpp',
  'kernel/bpf_filters.cpp', 'kernel/host_sockets.cpp', 'kernel/interface_port.cpp', 'kernel/netlink.cpp',
  'kernel/packet_socket.cpp', 'kernel/routed_port.cpp', 'kernel/xdp_socket.cpp',
  'queues/buffers.cpp', 'queues/link_queue.cpp', 'queues/port_queue.cpp',
  'shared_memory/shared_port.cpp', 'shared_memory/shared_rings.cpp',
  'udp/udp_queues.cpp', 'udp/udp_receiver.cpp', 'udp/udp_sender.cpp',
  dependencies: [core_dependencies, dpdk, kernel_libraries, spdlog], pic: false,
)
net_dep = declare_dependency(link_with: [net_library, net_rules_library],
  dependencies: [dpdk.partial_dependency(link_args: true, links: true), kernel_libraries, cpp.find_library('rte_net_ring')],
)
