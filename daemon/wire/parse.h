#pragma once

#include <optional>
#include <span>

#include "daemon/wire/drop.h"
#include "daemon/wire/icrc.h"
#include "daemon/wire/packet.h"

namespace roced::wire {

// Checks an Ethernet frame up to and including its ICRC, and decodes it. An unknown opcode is no reason to drop:
// a responder must answer it.
Drop parse(std::span<const uint8_t> frame, Packet& packet);

// The same in three steps, for taking a burst through one after another: check_outer_headers, the ICRC, decode.
// The length that the first finds is a multiple of four.
Drop check_outer_headers(std::span<const uint8_t> frame, Covered& packet);
inline uint32_t icrc_in(const Covered& packet) { return boost::endian::load_little_u32(packet.ip + packet.length); }
Drop decode(const Covered& covered, Packet& packet);

inline const uint8_t* bth_in(const Covered& packet) {
  return packet.ip + (packet.ipv6 ? sizeof(Ipv6) : sizeof(Ipv4)) + sizeof(Udp);
}
inline Qpn destination_of(const Covered& packet) {
  return Qpn{header_at<Bth>(bth_in(packet)).congestion_and_qpn & kMask24};
}

// The destination QP of an unchecked frame, for choosing the worker that will parse it.
inline std::optional<Qpn> peek_destination(std::span<const uint8_t> frame) {
  if (frame.size() < sizeof(Ethernet)) return std::nullopt;
  const bool ipv4 = header_at<Ethernet>(frame.data()).type == kEtherTypeIpv4;
  const size_t bth = sizeof(Ethernet) + (ipv4 ? sizeof(Ipv4) : sizeof(Ipv6)) + sizeof(Udp);
  if (frame.size() < bth + sizeof(Bth)) return std::nullopt;
  return Qpn{header_at<Bth>(frame.data() + bth).congestion_and_qpn & kMask24};
}

}  // namespace roced::wire
