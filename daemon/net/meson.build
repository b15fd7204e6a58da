dpdk = dependency('libdpdk', include_type: 'system')
kernel_libraries = [dependency('libmnl'), dependency('libbpf'), dependency('libxdp')]

# The rules of a port, which need neither DPDK nor the kernel.
net_rules_library = static_library('net-rules', 'device.cpp', 'ip/ip_host.cpp', 'ip/neighbours.cpp', 'options.cpp',
  'queues/receive_filter.cpp',
  dependencies: core_dependencies, pic: false,
)
net_library = static_library('net',
  'kernel/bpf_filters.cpp', 'queues/buffers.cpp', 'dpdk/dpdk_needs.cpp', 'dpdk/dpdk_port.cpp', 'dpdk/eal.cpp',
  'kernel/host_sockets.cpp',
  'kernel/interface_port.cpp',
  'queues/link_queue.cpp', 'log.cpp', 'kernel/netlink.cpp', 'network.cpp', 'kernel/packet_socket.cpp',
  'port.cpp', 'queues/port_queue.cpp',
  'dpdk/ring_ports.cpp', 'shared_memory/shared_port.cpp', 'shared_memory/shared_rings.cpp',
  'standalone_port.cpp', 'kernel/xdp_socket.cpp',
  dependencies: [core_dependencies, dpdk, kernel_libraries, spdlog], pic: false,
)
net_dep = declare_dependency(link_with: [net_library, net_rules_library],
  dependencies: [dpdk.partial_dependency(link_args: true, links: true), kernel_libraries, cpp.find_library('rte_net_ring')],
)
