#include "daemon/transport/held_packets.h"

#include <algorithm>
#include <bit>

#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::transport {
namespace {

uint32_t index_of(wire::Psn psn) { return psn.value() % kLargestWindow; }

}  // namespace

HeldPackets::Id HeldPackets::open(const void* client, wire::Psn first) {
  auto* const unused = std::ranges::find(is_open_, false);
  if (unused == is_open_.end()) return Id::kNone;
  Client* owner = std::ranges::find(clients_, client, &Client::who);
  if (owner == clients_.end()) owner = std::ranges::find(clients_, 0U, &Client::sequences);
  if (owner->sequences == kMostSequences / kShareOfClient) return Id::kNone;
  owner->who = client;
  owner->sequences++;
  *unused = true;
  const auto id = static_cast<Id>(unused - is_open_.begin() + 1);
  at(id).client = owner;
  at(id).first = first;
  return id;
}

void HeldPackets::close(Id& id) {
  if (id == Id::kNone) return;
  Sequence& sequence = at(id);
  advance(id, sequence.first + sequence.span);
  ROCED_ASSERT(sequence.held == 0);
  sequence.client->sequences--;
  is_open_[static_cast<size_t>(std::exchange(id, Id::kNone)) - 1] = false;
}

bool HeldPackets::hold(Id id, const wire::Packet& packet, uint32_t psns) {
  Sequence& sequence = at(id);
  const uint32_t offset = packet.psn().since(sequence.first);
  if (uint64_t{offset} + psns > kLargestWindow || !Slot::fits(packet)) return false;
  uint16_t& number = sequence.slots[index_of(packet.psn())];
  if (number != 0) return true;
  if (packets_ == kMostPackets || sequence.client->packets == kMostPackets / kShareOfClient) return false;
  number = free_slot_ != 0 ? std::exchange(free_slot_, slot(free_slot_).next) : ++slots_used_;
  if (free_slot_ != 0) ipc::prefetch_for_write(&slot(free_slot_));
  packets_++;
  sequence.client->packets++;

  slot(number).keep(packet);
  for (uint32_t i = 0; i < psns; i++) {
    const uint32_t index = index_of(packet.psn() + i);
    uint64_t& word = sequence.arrived[index / 64];
    sequence.held += ~word >> index % 64 & 1;
    word |= 1ULL << index % 64;
  }
  sequence.span = std::max(sequence.span, offset + psns);
  return true;
}

void HeldPackets::expect_until(Id id, wire::Psn end) {
  Sequence& sequence = at(id);
  sequence.span = std::max(sequence.span, std::min(end.since(sequence.first), kLargestWindow));
}

const wire::Packet* HeldPackets::advance(Id id, wire::Psn next) {
  Sequence& sequence = at(id);
  const uint32_t passed = std::min(next.since(sequence.first), sequence.span);
  for (uint32_t offset = 0; offset < passed; offset++) {
    const uint32_t index = index_of(sequence.first + offset);
    uint64_t& word = sequence.arrived[index / 64];
    sequence.held -= word >> index % 64 & 1;
    word &= ~(1ULL << index % 64);
    if (const uint16_t number = std::exchange(sequence.slots[index], 0); number != 0) {
      slot(number).next = std::exchange(free_slot_, number);
      packets_--;
      sequence.client->packets--;
    }
  }
  sequence.first = next;
  sequence.span -= passed;
  const uint16_t number = sequence.slots[index_of(next)];
  if (number == 0) return nullptr;
  // Packets that have waited for a round trip have left the cache.
  if (const uint16_t later = sequence.slots[index_of(next + 2)]; later != 0) {
    for (size_t at = 0; at < 256; at += 64) __builtin_prefetch(reinterpret_cast<uint8_t*>(&slot(later)) + at);
  }
  return &slot(number).packet();
}

uint32_t HeldPackets::find(const Sequence& sequence, uint32_t offset, bool arrived) {
  while (offset < sequence.span) {
    const uint32_t index = index_of(sequence.first + offset);
    const uint64_t word = sequence.arrived[index / 64], wanted = (arrived ? word : ~word) >> index % 64;
    if (wanted != 0) return std::min<uint32_t>(offset + std::countr_zero(wanted), sequence.span);
    offset += 64 - index % 64;
  }
  return sequence.span;
}

wire::SelectiveAck HeldPackets::describe(Id id) const {
  const Sequence& sequence = at(id);
  wire::SelectiveAck ack{sequence.held, {}};
  for (uint32_t start = 0, end = 0; ack.gaps.size() < ack.gaps.capacity();) {
    if ((start = find(sequence, end, false)) == sequence.span) break;
    end = find(sequence, start, true);
    ack.gaps.push_back({static_cast<uint16_t>(start), static_cast<uint16_t>(end)});
  }
  return ack;
}

std::span<uint8_t> HeldPackets::take_spare_memory() {
  if (packets_ != 0) return {};
  free_slot_ = 0;
  return {slots_.data(), std::exchange(slots_used_, 0) * sizeof(Slot)};
}

}  // namespace roced::transport
