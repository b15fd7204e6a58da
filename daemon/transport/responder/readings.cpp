#include "daemon/transport/responder/readings.h"

#include <bit>

#include "daemon/memory/copy.h"

namespace roced::transport {

std::span<const uint8_t> KeptResponses::find(Reading& reading, wire::Qpn qp, wire::Psn psn, uint64_t place,
                                             uint32_t bytes, uint32_t behind) {
  constexpr uint32_t kKeepFor = 4 * kSlots;
  reading.keep_for = kKeepFor;
  const Slot& slot = slot_for(reading, qp, psn);
  if (slot.reading == reading.id && slot.place == place && slot.bytes == bytes) return {slot.payload.data(), bytes};
  // Nothing has been read since this packet, so either version of it keeps the order. Otherwise a run of duplicates
  // would use up the numbers.
  if (place + 1 == reading.next && reading.id != 0) return {};
  // It keeps no more than the path needs, so that on a short one the copies stay in the cache.
  reading.span = std::bit_ceil(std::clamp<uint32_t>(2 * behind, reading.span, kSlots));
  begin(reading);
  reading.next = place;
  return {};
}

void KeptResponses::begin(Reading& reading) {
  reading.id = ++last_id_;
  if (reading.is_numbered) reading.number = (reading.number + 1) & wire::kReadingBits;
}

KeptResponses::Slot& KeptResponses::claim(Reading& reading, wire::Qpn qp, wire::Psn psn, uint64_t place, Time now) {
  reading.keep_for--;
  last_used_ = now;
  last_user_ = qp;
  Slot& slot = slot_for(reading, qp, psn);
  slot.reading = reading.id;
  slot.place = place;
  slot.bytes = 0;
  return slot;
}

void KeptResponses::fill(Slot& slot, std::span<const uint8_t> payload) {
  memory::copy(slot.payload.data(), payload.data(), slot.bytes = payload.size());
}

void KeptResponses::fill_awaited(const Reading& reading, wire::Qpn qp, wire::Psn psn, uint32_t entry,
                                 std::span<const uint8_t> payload) {
  Slot& slot = slot_for(reading, qp, psn);
  if (slot.reading == reading.id && slot.bytes == 0 && slot.awaited == entry) fill(slot, payload);
}

std::span<uint8_t> KeptResponses::take_spare_memory(wire::Qpn quiet, Time now) {
  constexpr Time kInUse = std::chrono::milliseconds(250);
  if (last_used_ == kNever || (quiet != last_user_ && now - last_used_ < kInUse)) return {};
  last_used_ = kNever;
  return {slots_.data(), slots_.size()};
}

}  // namespace roced::transport
