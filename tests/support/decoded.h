#pragma once

#include <tuple>

#include "daemon/wire/parse.h"

namespace roced::test {

// A received packet with its fields copied out, so that a test can compare or change them. It points into its frame.
struct Decoded : wire::Headers {
  Decoded() = default;
  explicit Decoded(const wire::Packet& from) : packet(from), payload(from.payload()) {
    const wire::OpcodeInfo traits = from.traits();
    opcode = from.opcode();
    solicited = from.solicited();
    ack_request = from.ack_request();
    syndrome = from.syndrome();
    pkey = from.bth().pkey;
    reading = from.reading();
    destination = from.destination();
    psn = from.psn();
    if (traits.has(wire::kXrcEth)) srq = from.srq();
    if (traits.has(wire::kDeth)) std::tie(qkey, source) = std::pair(from.qkey(), from.source());
    if (traits.has(wire::kFeth)) flush = from.flush();
    if (traits.has(wire::kReth) || traits.has(wire::kAtomicEth))
      std::tie(address, rkey) = std::pair(from.address(), from.rkey());
    if (traits.has(wire::kReth)) dma_length = from.dma_length();
    if (traits.has(wire::kAtomicEth)) std::tie(operand, compare) = std::pair(from.swap_or_add(), from.compare());
    if (traits.has(wire::kAeth)) msn = from.msn();
    if (traits.has(wire::kAtomicAckEth)) operand = from.original();
    if (traits.has(wire::kImmediate)) immediate = from.immediate();
    if (traits.has(wire::kIeth)) rkey = from.key_to_invalidate();
  }

  wire::Packet packet;
  std::span<const uint8_t> payload;
};

inline wire::Drop decode_frame(std::span<const uint8_t> frame, Decoded& decoded) {
  wire::Packet packet;
  const wire::Drop drop = wire::parse(frame, packet);
  if (drop == wire::Drop::kNone) decoded = Decoded(packet);
  return drop;
}

}  // namespace roced::test
