#include "daemon/worker/impairment.h"

#include <sys/mman.h>

namespace roced::worker {

using transport::Time;

Impairment::Impairment(const ipc::Faults& faults, uint32_t stream, Line line)
    : faults_(faults), random_(faults.seed + stream * 0x9E3779B97F4A7C15), line_(std::move(line)) {
  if (faults.delay_ns != 0) madvise(slots_.data(), slots_.size(), MADV_HUGEPAGE);
}

void Impairment::apply(Time now, transport::FrameSink& sink, transport::FaultCounts& counts) {
  const uint32_t first = sink.sealed;
  sink.seal();
  sink.erase_if(first, [&](std::span<uint8_t> frame) { return !impair(now, frame, counts); });
  release(now, sink);
}

bool Impairment::impair(Time now, std::span<uint8_t> frame, transport::FaultCounts& counts) {
  if (happens(faults_.drop)) {
    counts.dropped++;
    return false;
  }
  if (happens(faults_.ecn)) {
    wire::mark_congestion(frame.data());
    counts.marked++;
  }
  if (happens(faults_.corrupt)) {
    // Damage to the Ethernet header would be caught by the Ethernet checksum, and so be only a drop.
    const uint64_t bit = random_() % (8 * (frame.size() - sizeof(wire::Ethernet)));
    frame[sizeof(wire::Ethernet) + bit / 8] ^= 1U << bit % 8;
    counts.corrupted++;
  }
  if (happens(faults_.duplicate)) {
    hold(now, in_order_, frame, counts);
    counts.duplicated++;
  }
  const bool reordered = happens(faults_.reorder);
  if (reordered) counts.reordered++;
  if (!reordered && faults_.delay_ns == 0 && faults_.bits_per_second == 0) return true;
  hold(now, reordered ? reordered_ : in_order_, frame, counts);
  return false;
}

Impairment::Held* Impairment::take_record() {
  if (unused_.empty())
    return slots_used_ != kMostHeld ? new (records_.data() + slots_used_++ * sizeof(Held)) Held : nullptr;
  Held& held = unused_.front();
  unused_.pop_front();
  return &held;
}

void Impairment::hold(Time now, Queue& queue, std::span<const uint8_t> frame, transport::FaultCounts& counts) {
  Held* held = take_record();
  if (held == nullptr) {
    counts.dropped++;
    return;
  }
  int64_t sent = now.count();
  if (faults_.bits_per_second != 0) {
    const auto takes = static_cast<int64_t>(frame.size() * 8'000'000'000 / faults_.bits_per_second);
    int64_t busy = line_->load();
    do {
      sent = std::max(busy, now.count()) + takes;
    } while (!line_->compare_exchange_weak(busy, sent));
  }
  const Time delay = Time(faults_.delay_ns) + (&queue == &reordered_ ? kReorderDelay : Time{});
  uint8_t* const slot = slots_.data() + (held - reinterpret_cast<Held*>(records_.data())) * kSlotBytes;
  held->due = Time(sent) + delay;
  held->frame = {slot + reinterpret_cast<uintptr_t>(frame.data()) % kLineBytes, frame.size()};
  memory::copy(held->frame.data(), frame.data(), frame.size());
  queue.push_back(*held);
}

void Impairment::release(Time now, transport::FrameSink& sink) {
  while (next_deadline() <= now && sink.has_room()) {
    Queue& queue = first_due(reordered_) <= first_due(in_order_) ? reordered_ : in_order_;
    Held& held = queue.front();
    queue.pop_front();
    sink.append(held.frame);
    sink.sealed = sink.filled;
    unused_.push_front(held);
  }
}

}  // namespace roced::worker
