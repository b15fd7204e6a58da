#include "daemon/net/kernel/host_sockets.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "daemon/net/kernel/sockets.h"

namespace roced::net {

std::vector<ipc::Fd> claim_roce_port(uint32_t ifindex) {
  std::vector<ipc::Fd> sockets;
  for (const wire::Gid& any : {wire::Gid::from_ipv4({}), wire::Gid{}}) {
    ipc::Fd socket(::socket(family_of(any), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!socket && errno == EAFNOSUPPORT) continue;
    sock_filter discard{BPF_RET, 0, 0, 0};
    const SocketAddress address(any, wire::kRocePort, 0);
    const bool claimed = socket && try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, ifindex) &&
                         try_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &discard}) &&
                         (any.is_ipv4() || (try_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1) &&
                                            try_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1))) &&
                         bind(socket.get(), address.get(), sizeof address.storage) == 0;
    if (!claimed) ipc::throw_errno("binding UDP port 4791");
    sockets.push_back(std::move(socket));
  }
  return sockets;
}

ipc::Fd join_group(uint32_t ifindex, const wire::Gid& group) {
  // One socket may join only 20 groups.
  ipc::Fd socket = ipc::Fd::checked(::socket(family_of(group), SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  const SocketAddress address(group, 0, 0);
  group_req request{ifindex, {}};
  std::memcpy(&request.gr_group, &address.storage, sizeof address.storage);
  if (!try_option(socket, group.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, request)) {
    ipc::throw_errno("joining " + to_text(group));
  }
  return socket;
}

void nudge_neighbour(uint32_t ifindex, const wire::Gid& neighbour) {
  // The kernel fills in the checksum of ICMPv6 only.
  using Echo = std::array<uint8_t, 8>;
  const Echo reply = neighbour.is_ipv4() ? Echo{0, 0, 0xFF, 0xFF} : Echo{129};
  const int protocol = neighbour.is_ipv4() ? int{IPPROTO_ICMP} : int{IPPROTO_ICMPV6};
  ipc::Fd socket(::socket(family_of(neighbour), SOCK_RAW | SOCK_CLOEXEC, protocol));
  constexpr uint16_t kDiscardPort = 9;
  const SocketAddress address(neighbour, socket ? 0 : kDiscardPort, ifindex);
  if (!socket) socket = ipc::Fd(::socket(family_of(neighbour), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket || !try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, ifindex)) return;
  sendto(socket.get(), reply.data(), reply.size(), MSG_DONTWAIT | MSG_DONTROUTE, address.get(), sizeof address.storage);
}

}  // namespace roced::net
