#pragma once

#include <arpa/inet.h>

#include <string>

#include "daemon/wire/packet.h"

namespace roced::wire {

// As people write the address: 192.0.2.1 or 2001:db8::1.
inline std::string to_text(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool ipv4 = gid.is_ipv4();
  return inet_ntop(ipv4 ? AF_INET : AF_INET6, gid.bytes.data() + (ipv4 ? 12 : 0), text.data(), text.size());
}

}  // namespace roced::wire
