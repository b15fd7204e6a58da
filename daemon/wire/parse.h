#pragma once

#include <optional>
#include <span>

#include "daemon/wire/drop.h"
#include "daemon/wire/packet.h"

namespace roced::wire {

// Checks an Ethernet frame up to and including its ICRC, and decodes it. An unknown opcode is no reason to drop:
// a responder must answer it.
Drop parse(std::span<const uint8_t> frame, Packet& packet);

// Most frames of a burst repeat the one before, from the EtherType up to the PSN. What has been checked of those bytes
// need not be checked again; the ICRC still is, and in full.
class HeaderPredictor {
 public:
  void forget() { frame_bytes_ = 0; }
  // `frame` has been parsed without fault.
  void remember(std::span<const uint8_t> frame, const Packet& packet) {
    frame_bytes_ = packet.is_ipv4() ? frame.size() : 0;
    std::memcpy(known_.data(), frame.data() + kFirst, known_.size());
  }
  bool predicted(std::span<const uint8_t> frame) const {
    return frame.size() == frame_bytes_ && frame_bytes_ != 0 &&
           std::memcmp(known_.data(), frame.data() + kFirst, known_.size()) == 0;
  }

 private:
  static constexpr size_t kFirst = offsetof(Ethernet, type);
  static constexpr size_t kEnd = sizeof(Ethernet) + sizeof(Ipv4) + sizeof(Udp) + offsetof(Bth, ack_request_and_psn);

  std::array<uint8_t, kEnd - kFirst> known_{};
  size_t frame_bytes_ = 0;
};

// Frames that one HeaderPredictor predicted, at most kLongestRun of them.
using Run = std::span<const uint8_t* const>;

// How many of the first frames have the right ICRC.
size_t count_intact(Run frames);
// Turns the packet that was remembered into that of a frame of the run. `opcode` describes the packet's.
void reparse(const uint8_t* frame, OpcodeInfo opcode, Packet& packet);

// The destination QP of an unchecked frame, for choosing the worker that will parse it.
inline std::optional<Qpn> peek_destination(std::span<const uint8_t> frame) {
  if (frame.size() < sizeof(Ethernet)) return std::nullopt;
  const bool ipv4 = header_at<Ethernet>(frame.data()).type == kEtherTypeIpv4;
  const size_t bth = sizeof(Ethernet) + (ipv4 ? sizeof(Ipv4) : sizeof(Ipv6)) + sizeof(Udp);
  if (frame.size() < bth + sizeof(Bth)) return std::nullopt;
  return Qpn{header_at<Bth>(frame.data() + bth).congestion_and_qpn & kMask24};
}

}  // namespace roced::wire
