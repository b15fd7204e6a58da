// Kinds of IP address.
#pragma once

#include "daemon/wire/packet.h"

namespace roced::cm {

inline wire::Gid wildcard_like(const wire::Gid& ip) { return ip.is_ipv4() ? wire::Gid::from_ipv4({}) : wire::Gid{}; }
inline bool is_wildcard(const wire::Gid& ip) { return ip == wildcard_like(ip); }

inline wire::Gid loopback_like(const wire::Gid& ip) {
  return ip.is_ipv4() ? wire::Gid::from_ipv4({127, 0, 0, 1})
                      : wire::Gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}
// The pair's addresses are among these, so look for a device first.
inline bool is_loopback(const wire::Gid& ip) { return ip.is_ipv4() ? ip.ipv4()[0] == 127 : ip == loopback_like(ip); }

inline bool is_link_local(const wire::Gid& ip) { return ip.bytes[0] == 0xFE && (ip.bytes[1] & 0xC0) == 0x80; }

}  // namespace roced::cm
