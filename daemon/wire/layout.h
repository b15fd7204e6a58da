// Headers as they lie in a frame. Every struct has alignment 1.
#pragma once

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <boost/endian/conversion.hpp>
#include <cstddef>
#include <cstdint>

namespace roced::wire {

using Be16 = boost::endian::big_uint16_t;
using Be32 = boost::endian::big_uint32_t;
using Be64 = boost::endian::big_uint64_t;
using Mac = std::array<uint8_t, 6>;

constexpr uint16_t kEtherTypeIpv4 = 0x0800, kEtherTypeIpv6 = 0x86DD;
constexpr uint8_t kProtocolUdp = 17;
constexpr uint16_t kRocePort = 4791;
constexpr uint16_t kDefaultPkey = 0xFFFF;
constexpr uint8_t kEcnCapable = 2, kEcnCongested = 3;  // the low bits of the traffic class
constexpr size_t kIcrcBytes = 4;

struct Ethernet {
  Mac destination, source;
  Be16 type;
};

struct Ipv4 {
  static constexpr uint8_t kPlainHeader = 0x45;
  static constexpr uint16_t kDontFragment = 0x4000, kFragmentBits = 0x3FFF;

  uint8_t version_and_length, traffic_class;
  Be16 total_length, id, fragment;
  uint8_t ttl, protocol;
  Be16 checksum;
  std::array<uint8_t, 4> source, destination;
};

struct Ipv6 {
  Be32 version_class_label;
  Be16 payload_length;
  uint8_t next_header, hop_limit;
  std::array<uint8_t, 16> source, destination;
};

struct Udp {
  Be16 source_port, destination_port, length, checksum;
};

struct Bth {
  static constexpr uint8_t kSolicited = 0x80, kVersionBits = 0x0F;
  static constexpr uint8_t kMigrated = 0x40;  // MigReq: a QP with no alternate path is in the migrated state
  static constexpr int kPadShift = 4, kReadingShift = 24;
  static constexpr uint32_t kAckRequest = 1U << 31, kBecn = 1U << 30;

  uint8_t opcode, flags;
  Be16 pkey;
  Be32 congestion_and_qpn, ack_request_and_psn;
};

struct Reth {
  Be64 address;
  Be32 rkey, length;
};

struct AtomicEth {
  Be64 address;
  Be32 rkey;
  Be64 swap_or_add, compare;
};

constexpr size_t kMaxPayload = 4096;
constexpr size_t kMaxFrame =
    sizeof(Ethernet) + sizeof(Ipv6) + sizeof(Udp) + sizeof(Bth) + sizeof(AtomicEth) + kMaxPayload + kIcrcBytes;

template <class Header>
Header& header_at(uint8_t* bytes) {
  static_assert(alignof(Header) == 1);
  return *reinterpret_cast<Header*>(bytes);
}

template <class Header>
const Header& header_at(const uint8_t* bytes) {
  return header_at<Header>(const_cast<uint8_t*>(bytes));
}

// The ones' complement sum of an IPv4 header: 0xFFFF when its checksum is right.
inline uint16_t ipv4_sum(const Ipv4& header) {
  const auto& words = reinterpret_cast<const std::array<Be32, 5>&>(header);
  uint64_t sum = uint64_t{words[0]} + words[1] + words[2] + words[3] + words[4];
  sum = (sum & 0xFFFF) + (sum >> 16);
  sum = (sum & 0xFFFF) + (sum >> 16);
  return (sum & 0xFFFF) + (sum >> 16);
}

}  // namespace roced::wire
