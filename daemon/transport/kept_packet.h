#pragma once

#include "daemon/memory/copy.h"
#include "daemon/wire/packet.h"

namespace roced::transport {

// A copy of a received packet, which outlasts its frame.
class KeptPacket {
 public:
  static bool fits(const wire::Packet& packet) { return packet.payload().size() <= wire::kMaxPayload; }

  void keep(const wire::Packet& packet) {
    const std::span payload = packet.payload();
    std::copy_backward(packet.ip_header().data(), payload.data(), &bytes_[kHeaderRoom]);
    if (!payload.empty()) memory::copy(&bytes_[kHeaderRoom], payload.data(), payload.size());
    packet_ = packet.moved_to(&bytes_[kHeaderRoom]);
  }
  const wire::Packet& packet() const { return packet_; }

  uint16_t next;  // for the store that it lies in

 private:
  // With the two other members it fills two cache lines, so that the payload starts one.
  static constexpr size_t kHeaderRoom = 104;
  static_assert(kHeaderRoom >=
                sizeof(wire::Ipv6) + sizeof(wire::Udp) + sizeof(wire::Bth) + 4 + sizeof(wire::AtomicEth));

  wire::Packet packet_;
  std::array<uint8_t, kHeaderRoom + wire::kMaxPayload> bytes_;
};
static_assert(sizeof(KeptPacket) % 64 == 0);

}  // namespace roced::transport
