// The invariant CRC: CRC-32 over eight 0xFF bytes and the packet, with the fields that routers change read as ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace roced::wire {

// `ip` is the IP header and `length` runs through the pad, at least to the end of the BTH. The eight bytes before
// `ip` must be readable; in a frame they belong to the Ethernet header.
using IcrcFunction = uint32_t (*)(const uint8_t* ip, size_t length);

struct IcrcKernel {
  std::string_view name;
  IcrcFunction ipv4;
};

// The implementations this processor can run, fastest first.
std::span<const IcrcKernel> icrc_kernels();

extern const IcrcFunction icrc_ipv4;
uint32_t icrc_ipv6(const uint8_t* ip, size_t length);

}  // namespace roced::wire
