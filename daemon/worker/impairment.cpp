#include "daemon/worker/impairment.h"

namespace roced::worker {

using transport::Time;

Impairment::Impairment(const ipc::Faults& faults, uint32_t stream, Line line)
    : faults_(faults), random_(faults.seed + stream * 0x9E3779B97F4A7C15), line_(std::move(line)) {
  for (uint32_t number = kMostHeld; number-- > 0;) unused_.push_back(number);
  std::vector<Held> room;
  room.reserve(kMostHeld);
  held_ = std::priority_queue<Held>({}, std::move(room));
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
  Time delay(faults_.delay_ns);
  if (happens(faults_.duplicate)) {
    hold(now, delay, frame, counts);
    counts.duplicated++;
  }
  if (happens(faults_.reorder)) {
    delay += kReorderDelay;
    counts.reordered++;
  }
  if (delay == Time{} && faults_.bits_per_second == 0) return true;
  hold(now, delay, frame, counts);
  return false;
}

void Impairment::hold(Time now, Time delay, std::span<const uint8_t> frame, transport::FaultCounts& counts) {
  if (unused_.empty()) {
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
  held_.push({Time(sent) + delay, order_++, unused_.back(), static_cast<uint32_t>(frame.size())});
  std::ranges::copy(frame, slot(unused_.back()));
  unused_.pop_back();
}

void Impairment::release(Time now, transport::FrameSink& sink) {
  for (; next_deadline() <= now && sink.room() != 0; held_.pop()) {
    sink.append({slot(held_.top().slot), held_.top().length});
    sink.sealed = sink.filled;
    unused_.push_back(held_.top().slot);
  }
}

}  // namespace roced::worker
