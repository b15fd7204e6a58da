dpdk = dependency('libdpdk', include_type: 'system')
kernel_libraries = [dependency('libmnl'), dependency('libbpf'), dependency('libxdp')]

# The rules of a port, which need neither DPDK nor the kernel.
net_rules_library = static_library('net-rules', 'device.cpp', 'ip_host.cpp', 'neighbours.cpp', 'options.cpp',
  'sieve.cpp',
  dependencies: core_dependencies, pic: false,
)
net_library = static_library('net',
  'bpf_filters.cpp', 'buffers.cpp', 'dpdk_needs.cpp', 'dpdk_port.cpp', 'eal.cpp', 'host_sockets.cpp',
  'interface_port.cpp',
  'link_queue.cpp', 'log.cpp', 'netlink.cpp', 'network.cpp', 'packet_socket.cpp', 'port.cpp', 'port_queue.cpp',
  'ring_ports.cpp', 'shared_port.cpp', 'shared_rings.cpp', 'standalone_port.cpp', 'xdp_socket.cpp',
  dependencies: [core_dependencies, dpdk, kernel_libraries, spdlog], pic: false,
)
net_dep = declare_dependency(link_with: [net_library, net_rules_library],
  dependencies: [dpdk.partial_dependency(link_args: true, links: true), kernel_libraries, cpp.find_library('rte_net_ring')],
)
