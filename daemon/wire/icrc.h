// The invariant CRC: CRC-32 over eight 0xFF bytes and the packet, with the fields that routers change read as ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace roced::wire {

// The bytes that an ICRC covers: from the IP header through the pad, and at least to the end of the BTH. The eight
// bytes before them must be readable; in a frame they belong to the Ethernet header.
struct Covered {
  const uint8_t* ip;
  uint32_t length;
  bool ipv6;
};

using IcrcFunction = uint32_t (*)(Covered packet);

// The same for a packet that lacks its payload, which this copies in from `from` as ipc::copy_words would. The copy
// then costs next to nothing.
using CopyingIcrcFunction = uint32_t (*)(Covered packet, std::span<uint8_t> payload, const uint8_t* from);
constexpr size_t kLeastCopiedPayload = 512;

// The same for any mix of packets whose lengths are multiples of four.
using ManyIcrcFunction = void (*)(std::span<const Covered> packets, uint32_t* icrcs);

struct IcrcKernel {
  std::string_view name;
  IcrcFunction one;
  ManyIcrcFunction many;
  CopyingIcrcFunction copying = nullptr;
};

template <IcrcFunction one>
void one_by_one(std::span<const Covered> packets, uint32_t* icrcs) {
  for (const Covered& packet : packets) *icrcs++ = one(packet);
}

// The implementations this processor can run, fastest first.
std::span<const IcrcKernel> icrc_kernels();
// The first of those.
extern const IcrcKernel icrc;

}  // namespace roced::wire
