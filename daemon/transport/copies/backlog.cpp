#include "daemon/transport/copies/backlog.h"

#include <utility>

namespace roced::transport {

bool Backlogs::push(Queue& queue, const wire::Packet& packet, uint32_t& of_client) {
  if (packets_ == kMostPackets || of_client == kMostOfClient || !Slot::fits(packet)) return false;
  const uint16_t number = free_slot_ != 0 ? std::exchange(free_slot_, slot(free_slot_).next) : ++slots_used_;
  packets_++;
  of_client++;
  (queue.empty() ? queue.first : slot(queue.last).next) = number;
  queue.last = number;

  Slot& kept = slot(number);
  kept.next = 0;
  kept.keep(packet);
  return true;
}

void Backlogs::pop(Queue& queue, uint32_t& of_client) {
  const uint16_t number = queue.first;
  queue.first = std::exchange(slot(number).next, std::exchange(free_slot_, number));
  packets_--;
  of_client--;
}

std::span<uint8_t> Backlogs::take_spare_memory() {
  if (packets_ != 0) return {};
  free_slot_ = 0;
  return {slots_.data(), std::exchange(slots_used_, 0) * sizeof(Slot)};
}

}  // namespace roced::transport
