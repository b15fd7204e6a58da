#pragma once

#include <optional>
#include <span>

#include "daemon/wire/drop.h"
#include "daemon/wire/icrc.h"
#include "daemon/wire/packet.h"

namespace roced::wire {

// Checks the Ethernet, IP and UDP headers. The length that it finds is a multiple of four.
Drop check_outer_headers(std::span<const uint8_t> frame, Covered& packet);
inline uint32_t icrc_in(const Covered& packet) { return boost::endian::load_little_u32(packet.ip + packet.length); }
// Checks what is left once the ICRC is right. An unknown opcode is no reason to drop: a responder must answer it.
inline Drop check_transport_headers(const Packet& packet) {
  if ((packet.bth().flags & Bth::kVersionBits) != 0) return Drop::kBadVersion;
  return packet.is_whole() ? Drop::kNone : Drop::kTruncated;
}

// All three steps, for one frame.
Drop parse(std::span<const uint8_t> frame, Packet& packet);

// The destination QP of an unchecked frame, for choosing the worker that will parse it.
inline std::optional<Qpn> peek_destination(std::span<const uint8_t> frame) {
  if (frame.size() < sizeof(Ethernet)) return std::nullopt;
  const bool ipv4 = header_at<Ethernet>(frame.data()).type == kEtherTypeIpv4;
  const size_t bth = sizeof(Ethernet) + (ipv4 ? sizeof(Ipv4) : sizeof(Ipv6)) + sizeof(Udp);
  if (frame.size() < bth + sizeof(Bth)) return std::nullopt;
  return Qpn{header_at<Bth>(frame.data() + bth).congestion_and_qpn & kMask24};
}

}  // namespace roced::wire
