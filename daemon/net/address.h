// IP and Ethernet addresses. An IP address of either version is held as a GID.
#pragma once

#include <optional>
#include <string>

#include "daemon/wire/gid_text.h"

namespace roced::net {

struct Prefix {
  wire::Gid address;
  uint32_t length;  // as written, so at most 32 for IPv4

  bool contains(const wire::Gid& other) const {
    if (other.is_ipv4() != address.is_ipv4()) return false;
    const uint32_t bits = length + (address.is_ipv4() ? 96 : 0);
    if (std::memcmp(other.bytes.data(), address.bytes.data(), bits / 8) != 0) return false;
    return bits % 8 == 0 || (other.bytes[bits / 8] ^ address.bytes[bits / 8]) >> (8 - bits % 8) == 0;
  }
};

inline std::optional<wire::Gid> parse_address(const std::string& text) {
  std::array<uint8_t, 4> ipv4{};
  if (inet_pton(AF_INET, text.c_str(), ipv4.data()) == 1) return wire::Gid::from_ipv4(ipv4);
  wire::Gid ipv6;
  if (inet_pton(AF_INET6, text.c_str(), ipv6.bytes.data()) == 1) return ipv6;
  return std::nullopt;
}

// Four bytes or sixteen, as in a packet.
inline std::span<const uint8_t> bytes_of(const wire::Gid& address) {
  return std::span(address.bytes).subspan(address.is_ipv4() ? 12 : 0);
}

inline int family_of(const wire::Gid& address) { return address.is_ipv4() ? AF_INET : AF_INET6; }
inline bool is_link_local(const wire::Gid& address) {
  return address.bytes[0] == 0xFE && (address.bytes[1] & 0xC0) == 0x80;
}
inline bool is_unicast(const wire::Gid& address) {
  return !address.empty() && !address.is_multicast() && address != wire::Gid::from_ipv4({}) &&
         address != wire::Gid::from_ipv4({255, 255, 255, 255});
}

inline bool is_group(const wire::Mac& mac) { return (mac[0] & 1) != 0; }

inline wire::Mac multicast_mac(const wire::Gid& group) {
  const auto& bytes = group.bytes;
  if (group.is_ipv4()) return {0x01, 0x00, 0x5E, static_cast<uint8_t>(bytes[13] & 0x7F), bytes[14], bytes[15]};
  return {0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]};
}

inline std::array<uint8_t, 8> eui64(const wire::Mac& mac) {
  return {static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xFF, 0xFE, mac[3], mac[4], mac[5]};
}

}  // namespace roced::net
