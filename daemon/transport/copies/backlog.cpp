#include "daemon/transport/copies/backlog.h"

#include <utility>

#include "daemon/memory/copy.h"

namespace roced::transport {

bool Backlogs::push(Queue& queue, const wire::Packet& packet, uint32_t& of_client) {
  if (packets_ == kMostPackets || of_client == kMostOfClient || packet.payload.size() > wire::kMaxPayload) return false;
  const uint16_t number = free_slot_ != 0 ? std::exchange(free_slot_, slot(free_slot_).next) : ++slots_used_;
  packets_++;
  of_client++;
  (queue.empty() ? queue.first : slot(queue.last).next) = number;
  queue.last = number;

  Slot& kept = slot(number);
  kept.next = 0;
  kept.packet = packet;
  const std::span header = std::span(kept.ip_header).first(packet.ip_header().size());
  std::ranges::copy(packet.ip_header(), header.begin());
  kept.packet.addresses = header.last(packet.addresses.size());
  kept.packet.payload = {kept.payload.data(), packet.payload.size()};
  if (!packet.payload.empty()) memory::copy(kept.payload.data(), packet.payload.data(), packet.payload.size());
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
