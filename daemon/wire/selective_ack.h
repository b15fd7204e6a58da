// What two Roced ends add to RoCEv2 for selective repeat. Both are valid frames that any peer can decode.
//
// A requester offers it with an empty WRITE under a PSN that is already acknowledged, whose rkey is
// kSelectiveRepeatMark. Every responder takes that for a duplicate. Ours may from then on send a SelectiveAck in place
// of an ACK: a READ response Only with the syndrome of a sequence NAK, which otherwise never occurs, and with the PSN
// of that ACK.
#pragma once

#include <boost/container/static_vector.hpp>
#include <boost/endian/conversion.hpp>
#include <optional>

#include "daemon/wire/packet.h"

namespace roced::wire {

constexpr uint32_t kSelectiveRepeatMark = 0x52534132;  // "RSA2"

// Packets that are missing, counted from the first that is not acknowledged.
struct Gap {
  uint16_t start, end;
};

// The payload is the mark, `held` in 32 bits, and then the start and end of each gap in 16, all big-endian.
struct SelectiveAck {
  static constexpr size_t kMostGaps = 62;  // so that it fits the smallest MTU
  using Gaps = boost::container::static_vector<Gap, kMostGaps>;

  static std::optional<SelectiveAck> parse(const Packet& packet) {
    using namespace boost::endian;
    const std::span in = packet.payload();
    if (packet.opcode() != Opcode::kReadResponseOnly || packet.syndrome() != Syndrome::kSequenceError ||
        in.size() < 8 || in.size() > 8 + 4 * kMostGaps || in.size() % 4 != 0 ||
        load_big_u32(in.data()) != kSelectiveRepeatMark) {
      return std::nullopt;
    }
    SelectiveAck ack{load_big_u32(&in[4]), {}};
    for (size_t at = 8; at != in.size(); at += 4) {
      const Gap gap{load_big_u16(&in[at]), load_big_u16(&in[at + 2])};
      if (gap.start >= gap.end || (!ack.gaps.empty() && gap.start < ack.gaps.back().end)) return std::nullopt;
      ack.gaps.push_back(gap);
    }
    return ack;
  }

  uint32_t bytes() const { return 8 + 4 * gaps.size(); }
  void write(uint8_t* out) const {
    using namespace boost::endian;
    store_big_u32(out, kSelectiveRepeatMark);
    store_big_u32(out + 4, held);
    out += 8;
    for (const Gap& gap : gaps) {
      store_big_u16(out, gap.start);
      store_big_u16(out + 2, gap.end);
      out += 4;
    }
  }

  uint32_t held = 0;  // PSNs that have arrived out of order, and are kept
  Gaps gaps;          // the first ones, in order
};

}  // namespace roced::wire
