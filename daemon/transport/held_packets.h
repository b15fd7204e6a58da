#pragma once

#include <array>
#include <span>

#include "daemon/transport/kept_packet.h"
#include "daemon/transport/recovery_settings.h"
#include "daemon/wire/selective_ack.h"
#include "ipc/support/mapping.h"

namespace roced::transport {

// One worker's store of packets that have come before their turn. Nothing in them is used, or checked against a key,
// until they are taken out in order. It allocates only when it is made, and takes memory only while it is used.
class HeldPackets {
 public:
  // One direction of one QP, while it has a gap.
  enum class Id : uint8_t { kNone };

  static constexpr uint32_t kMostPackets = 16384, kMostSequences = 255;
  // Half of each is the most for one client.
  static constexpr uint32_t kShareOfClient = 2;

  // `first` is the PSN that is missing. Gives kNone if there is no room.
  Id open(const void* client, wire::Psn first);
  // Drops what is held. It may be kNone, and is so afterwards.
  void close(Id& id);

  // `psns` is how many the packet takes. Returns false if it is too far ahead, or there is no room.
  bool hold(Id id, const wire::Packet& packet, uint32_t psns = 1);
  // Says that everything before `end` has been sent, so that what has not come is a gap.
  void expect_until(Id id, wire::Psn end);
  // Drops what lies before `next`, and gives the packet with that PSN, or null. That stays valid until the next `hold`.
  const wire::Packet* advance(Id id, wire::Psn next);

  bool is_finished(Id id) const { return at(id).span == 0; }
  // How many PSNs the held packets take.
  uint32_t held(Id id) const { return at(id).held; }
  wire::SelectiveAck describe(Id id) const;

  // Memory that was used and now holds nothing, which may be zeroed.
  std::span<uint8_t> take_spare_memory();

 private:
  using Slot = KeptPacket;

  struct Client {
    const void* who = nullptr;
    uint32_t packets = 0, sequences = 0;
  };

  // All zeroes when it is not open. Both arrays are indexed by the PSN's low bits.
  struct Sequence {
    Client* client;
    wire::Psn first;
    uint32_t span, held;
    std::array<uint64_t, kLargestWindow / 64> arrived;
    std::array<uint16_t, kLargestWindow> slots;  // counted from 1
  };

  Sequence& at(Id id) const { return reinterpret_cast<Sequence*>(sequences_.data())[static_cast<size_t>(id) - 1]; }
  Slot& slot(uint16_t number) const { return reinterpret_cast<Slot*>(slots_.data())[number - 1]; }
  // The first offset from `offset` on whose PSN has arrived, or has not; at most the span.
  static uint32_t find(const Sequence& sequence, uint32_t offset, bool arrived);

  const ipc::Mapping slots_ = ipc::Mapping::anonymous(kMostPackets * sizeof(Slot));
  const ipc::Mapping sequences_ = ipc::Mapping::anonymous(kMostSequences * sizeof(Sequence));
  std::array<Client, kMostSequences> clients_;
  std::array<bool, kMostSequences> is_open_{};
  uint16_t free_slot_ = 0, slots_used_ = 0, packets_ = 0;
};

}  // namespace roced::transport
