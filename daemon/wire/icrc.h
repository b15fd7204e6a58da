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

// The same for a packet that lacks its payload, which this copies in from `from`. The copy then costs next to nothing.
using CopyingIcrcFunction = uint32_t (*)(const uint8_t* ip, size_t length, std::span<uint8_t> payload,
                                         const uint8_t* from);
constexpr size_t kLeastCopiedPayload = 512;

// The same for packets of one length, each `offset` bytes into a frame. Short ones are done two at a time.
using ManyIcrcFunction = void (*)(std::span<const uint8_t* const> frames, size_t offset, size_t length,
                                  uint32_t* icrcs);

struct IcrcKernel {
  std::string_view name;
  IcrcFunction ipv4;
  CopyingIcrcFunction copying_ipv4 = nullptr;
  ManyIcrcFunction many_ipv4 = nullptr;
};

// The implementations this processor can run, fastest first.
std::span<const IcrcKernel> icrc_kernels();

extern const IcrcFunction icrc_ipv4;
extern const CopyingIcrcFunction copying_icrc_ipv4;  // or null
extern const ManyIcrcFunction many_icrc_ipv4;
uint32_t icrc_ipv6(const uint8_t* ip, size_t length);

}  // namespace roced::wire
