// A RoCEv2 packet with its fields in host form.
#pragma once

#include <array>
#include <cstring>
#include <span>

#include "daemon/wire/layout.h"
#include "daemon/wire/numbers.h"
#include "daemon/wire/opcode.h"
#include "daemon/wire/syndrome.h"

namespace roced::wire {

// An IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  static Gid from_ipv4(const std::array<uint8_t, 4>& a) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, a[0], a[1], a[2], a[3]}};
  }
  // From four bytes or sixteen.
  static Gid from_address(std::span<const uint8_t> address) {
    Gid gid = from_ipv4({});
    std::memcpy(gid.bytes.data() + gid.bytes.size() - address.size(), address.data(), address.size());
    return gid;
  }
  std::array<uint8_t, 4> ipv4() const { return {bytes[12], bytes[13], bytes[14], bytes[15]}; }
  bool is_ipv4() const { return from_ipv4(ipv4()) == *this; }
  bool is_multicast() const { return is_ipv4() ? bytes[12] >> 4 == 0xE : bytes[0] == 0xFF; }
  bool empty() const { return *this == Gid{}; }
  auto operator<=>(const Gid&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison
};

// The FETH's fields.
constexpr uint32_t kFlushGlobal = 1, kFlushPersistent = 2, kFlushPlacementBits = 0x0F;
constexpr uint32_t kFlushWholeRegion = 0x10, kFlushScopeBits = 0x30;

// Between two Roced ends, READ responses say which reading of memory they are from, in six reserved bits of the BTH.
// A READ request asks for that by leaving AckReq clear, and names the newest reading that its sender has accepted.
constexpr uint8_t kReadingBits = 0x3F;
constexpr bool is_superseded(uint8_t reading, uint8_t newest) { return ((newest - reading - 1) & kReadingBits) < 32; }

// The BTH and its extensions. Only the fields that the opcode carries have a meaning.
struct Headers {
  Opcode opcode{};
  bool solicited = false;
  bool ack_request = false;
  Syndrome syndrome = Syndrome::kAck;
  uint16_t pkey = kDefaultPkey;
  uint8_t reading = 0;
  Qpn destination{};
  Psn psn{};
  uint32_t msn = 0;
  uint32_t rkey = 0;  // RETH, AtomicETH or IETH
  uint64_t address = 0;
  uint32_t dma_length = 0;
  uint32_t immediate = 0;  // opaque, so left in network order
  uint32_t flush = 0;
  uint64_t operand = 0;  // the value to swap in or add; in an atomic ACK, the value before
  uint64_t compare = 0;
  uint32_t qkey = 0;
  Qpn source{};
  uint32_t srq = 0;  // XRCETH
};

// Points into the frame it was parsed from.
struct Packet : Headers {
  std::span<const uint8_t> addresses;  // the IP source and destination, side by side
  std::span<const uint8_t> payload;
  uint8_t traffic_class = 0;

  bool met_congestion() const { return (traffic_class & kEcnCongested) == kEcnCongested; }
  bool is_ipv4() const { return addresses.size() == 8; }
  // In both versions the addresses end the header.
  std::span<const uint8_t> ip_header() const {
    const size_t bytes = is_ipv4() ? sizeof(Ipv4) : sizeof(Ipv6);
    return {addresses.data() + addresses.size() - bytes, bytes};
  }
  Gid source_gid() const { return Gid::from_address(addresses.first(addresses.size() / 2)); }
  Gid destination_gid() const { return Gid::from_address(addresses.last(addresses.size() / 2)); }
};

constexpr uint32_t pad_for(size_t payload) { return -payload % 4; }

}  // namespace roced::wire
