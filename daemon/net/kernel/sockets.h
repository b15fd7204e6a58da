// Small conveniences for the kernel's sockets.
#pragma once

#include <netinet/in.h>

#include <bit>

#include "daemon/net/address.h"
#include "ipc/support/fd.h"

namespace roced::net {

struct SocketAddress {
  SocketAddress() = default;
  SocketAddress(const wire::Gid& address, uint16_t port, uint32_t ifindex) {
    if (address.is_ipv4()) {
      const sockaddr_in ipv4{AF_INET, htons(port), std::bit_cast<in_addr>(address.ipv4()), {}};
      std::memcpy(&storage, &ipv4, sizeof ipv4);
    } else {
      storage = {AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(address.bytes), ifindex};
    }
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  wire::Gid address() const {
    if (storage.sin6_family == AF_INET6) return std::bit_cast<wire::Gid>(storage.sin6_addr);
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, &storage, sizeof ipv4);
    return wire::Gid::from_ipv4(std::bit_cast<std::array<uint8_t, 4>>(ipv4.sin_addr));
  }
  uint16_t port() const { return ntohs(storage.sin6_port); }

  sockaddr_in6 storage{};  // or a sockaddr_in, which starts the same way
};

template <class Value>
bool try_option(const ipc::Fd& socket, int level, int name, const Value& value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// All zero if the kernel does not know the option.
template <class Value>
Value read_option(const ipc::Fd& socket, int level, int name) {
  Value value{};
  socklen_t size = sizeof value;
  getsockopt(socket.get(), level, name, &value, &size);
  return value;
}

}  // namespace roced::net
