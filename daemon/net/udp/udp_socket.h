#pragma once

#include "daemon/net/kernel/sockets.h"

namespace roced::net {

// A socket on one interface, or with 0 on all, for both IP versions, or for IPv4 alone where the kernel has no IPv6. It
// never blocks. Failures throw ipc::Error.
struct UdpSocket {
  static constexpr int kWantedBufferBytes = 4 << 20;

  explicit UdpSocket(uint32_t ifindex) : fd(socket(AF_INET6, kType, 0)), has_ipv6(fd) {
    if (!has_ipv6) fd = ipc::Fd::checked(socket(AF_INET, kType, 0), "opening a UDP socket");
    set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (ifindex != 0) set(SOL_SOCKET, SO_BINDTOIFINDEX, ifindex);
  }

  explicit UdpSocket(ipc::Fd open)
      : fd(std::move(open)), has_ipv6(read_option<int>(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6) {}

  template <class Value>
  void set(int level, int name, const Value& value) const {
    if (level == IPPROTO_IPV6 && !has_ipv6) return;
    if (!try_option(fd, level, name, value)) ipc::throw_errno("setting up a UDP socket");
  }

  // With 0 the kernel chooses. An empty address stands for all. Returns the port.
  uint16_t bind_to(uint16_t port, const wire::Gid& own = {}) const {
    SocketAddress address(has_ipv6 || !own.empty() ? own : wire::Gid::from_ipv4({}), port, 0);
    if (has_ipv6) address.storage = {AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(own), 0};
    socklen_t size = sizeof address.storage;
    if (bind(fd.get(), address.get(), size) != 0) ipc::throw_errno("binding UDP port " + std::to_string(port));
    getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address.storage), &size);
    return address.port();
  }

  ipc::Fd fd;
  bool has_ipv6;

 private:
  static constexpr int kType = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
};

}  // namespace roced::net
