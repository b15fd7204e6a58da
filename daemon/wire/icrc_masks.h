// What to OR into the bytes from eight before the IP header to the end of the BTH, before computing the ICRC.
#pragma once

#include <array>
#include <cstddef>

#include "daemon/wire/layout.h"

namespace roced::wire {

constexpr size_t kIcrcPrefix = 8;

template <class Ip>
constexpr auto icrc_mask(std::initializer_list<size_t> variant_ip_bytes, uint8_t first_ip_byte) {
  constexpr size_t kUdp = kIcrcPrefix + sizeof(Ip), kBth = kUdp + sizeof(Udp);
  std::array<uint8_t, kBth + sizeof(Bth)> mask{};
  for (size_t i = 0; i < kIcrcPrefix; i++) mask[i] = 0xFF;
  mask[kIcrcPrefix] = first_ip_byte;
  for (const size_t i : variant_ip_bytes) mask[kIcrcPrefix + i] = 0xFF;
  mask[kUdp + 6] = mask[kUdp + 7] = 0xFF;  // the checksum
  mask[kBth + 4] = 0xFF;                   // FECN and BECN
  return mask;
}

inline constexpr auto kIcrcMaskIpv4 = icrc_mask<Ipv4>({1, 8, 10, 11}, 0);   // class, TTL, checksum
inline constexpr auto kIcrcMaskIpv6 = icrc_mask<Ipv6>({1, 2, 3, 7}, 0x0F);  // class, flow label, hop limit

}  // namespace roced::wire
