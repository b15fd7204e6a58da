// READs must see memory in the order of their packets, whatever is lost or overtaken. A reading is a run of response
// packets that were read in that order. A packet that is asked for again is sent as it was, if it has been kept.
// Otherwise it is read again, which begins a new reading, and the requester then takes nothing from an earlier one.
#pragma once

#include <array>
#include <span>

#include "daemon/transport/time.h"
#include "daemon/wire/packet.h"
#include "ipc/support/mapping.h"

namespace roced::transport {

// A responder's current reading. Zeroes are the first.
struct Reading {
  uint64_t id;        // unlike any other on its worker, but for the first, of which nothing is kept
  uint64_t next;      // the place after the last packet read. Places rise with the PSN, and never wrap.
  uint32_t keep_for;  // so many more packets. Keeping costs a copy, so it goes on only while the peer asks again.
  uint16_t span;      // how many of the latest packets are kept: a power of two, or 0 for the least
  uint8_t number;     // as on the wire
  bool is_numbered;   // the peer has asked for that
};

// One worker's store of READ response payloads. A packet displaces whatever was in its slot. It allocates only when it
// is made, and takes memory only while it is used.
class KeptResponses {
 public:
  struct Slot {
    uint64_t reading, place;
    uint32_t awaited;  // while it has no bytes: the count of the copy entry that brings them
    uint32_t bytes;
    alignas(64) std::array<uint8_t, wire::kMaxPayload> payload;
  };

  // For a packet before `reading.next`, and `behind` the responder's next PSN by so many. Gives its payload, or nothing
  // if it is to be read again. That begins a new reading, unless it is the last one read.
  [[gnu::noinline]] std::span<const uint8_t> find(Reading& reading, wire::Qpn qp, wire::Psn psn, uint64_t place,
                                                  uint32_t bytes, uint32_t behind);
  void begin(Reading& reading);
  // For a reading from another daemon, of which nothing is kept here.
  void adopt(Reading& reading) { reading.id = reading.id != 0 ? ++last_id_ : 0; }

  // Takes the slot for a packet that has just been read, or is being.
  Slot& claim(Reading& reading, wire::Qpn qp, wire::Psn psn, uint64_t place, Time now);
  static void fill(Slot& slot, std::span<const uint8_t> payload);
  // Fills the slot if it still awaits that copy entry.
  [[gnu::noinline]] void fill_awaited(const Reading& reading, wire::Qpn qp, wire::Psn psn, uint32_t entry,
                                      std::span<const uint8_t> payload);

  // Call when a QP has gone quiet. Gives memory that no other QP is using, which may be zeroed.
  std::span<uint8_t> take_spare_memory(wire::Qpn quiet, Time now);

 private:
  static constexpr uint32_t kSlots = 8192;
  static constexpr uint16_t kLeastSpan = 64;

  Slot& slot_for(const Reading& reading, wire::Qpn qp, wire::Psn psn) const {
    constexpr uint32_t kSpread = 5063;  // the golden section of kSlots
    const uint32_t within = psn.value() & (std::max(reading.span, kLeastSpan) - 1);
    return reinterpret_cast<Slot*>(slots_.data())[(value(qp) * kSpread + within) % kSlots];
  }

  const ipc::Mapping slots_ = ipc::Mapping::anonymous(kSlots * sizeof(Slot));
  uint64_t last_id_ = 0;
  Time last_used_ = kNever;
  wire::Qpn last_user_{};
};

}  // namespace roced::transport
