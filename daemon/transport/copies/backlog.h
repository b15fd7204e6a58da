#pragma once

#include <array>
#include <span>

#include "daemon/transport/kept_packet.h"
#include "ipc/support/mapping.h"

namespace roced::transport {

// One worker's store of packets whose QPs are waiting for a copy engine. Nothing in them is used until they are taken
// out, so to the protocol they are still on their way. It allocates only when it is made.
class Backlogs {
 public:
  static constexpr uint32_t kMostPackets = 32768, kMostOfClient = 8192;

  // Packets in the order of their arrival. Zeroes are an empty queue.
  struct Queue {
    bool empty() const { return first == 0; }

    uint16_t first, last;
  };

  // `of_client` counts the client's packets. Returns false if there is no room.
  bool push(Queue& queue, const wire::Packet& packet, uint32_t& of_client);
  const wire::Packet& front(const Queue& queue) const { return slot(queue.first).packet(); }
  template <class Visit>
  void for_each(const Queue& queue, Visit visit) const {
    for (uint16_t number = queue.first; number != 0; number = slot(number).next) visit(slot(number).packet());
  }
  void pop(Queue& queue, uint32_t& of_client);

  // Memory that was used and now holds nothing, which may be zeroed.
  std::span<uint8_t> take_spare_memory();

 private:
  using Slot = KeptPacket;

  // Counted from 1.
  Slot& slot(uint16_t number) const { return reinterpret_cast<Slot*>(slots_.data())[number - 1]; }

  const ipc::Mapping slots_ = ipc::Mapping::anonymous(kMostPackets * sizeof(Slot));
  uint16_t free_slot_ = 0, slots_used_ = 0, packets_ = 0;
};

}  // namespace roced::transport
