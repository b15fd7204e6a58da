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

Impairment::Fate Impairment::follow_rules(std::span<const uint8_t> frame) const {
  using enum ipc::Rule::Effect;
  Fate fate;
  const FrameFacts facts(frame);
  for (const auto& one : extras.rules) {
    if (!one->fires_on(facts)) continue;
    fate.drop |= one->rule.effect == kDrop;
    fate.corrupt |= one->rule.effect == kCorrupt;
    fate.duplicate |= one->rule.effect == kDuplicate;
    if (one->rule.effect == kDelay) fate.late = Time(one->rule.nanoseconds);
  }
  return fate;
}

void Impairment::note(const char* what, std::span<const uint8_t> frame, uint64_t& count) const {
  count++;
  if (extras.trace != nullptr)
    extras.trace->add(FrameFacts(frame).event(ipc::TraceKind::kFrameFault, extras.link), what);
}

bool Impairment::impair(Time now, std::span<uint8_t> frame, transport::FaultCounts& counts) {
  Fate fate = extras.rules.empty() ? Fate{} : follow_rules(frame);
  if (happens(faults_.drop) || fate.drop) {
    note("dropped", frame, counts.dropped);
    return false;
  }
  if (happens(faults_.ecn)) {
    note("marked", frame, counts.marked);
    wire::mark_congestion(frame.data());
  }
  if (happens(faults_.corrupt) || fate.corrupt) {
    note("corrupted", frame, counts.corrupted);
    // Damage to the Ethernet header would be caught by the Ethernet checksum, and so be only a drop. A rule's must be
    // where the ICRC is sure to find it.
    const uint64_t bit = random_() % (8 * (fate.corrupt ? wire::kIcrcBytes : frame.size() - sizeof(wire::Ethernet)));
    frame[(fate.corrupt ? frame.size() - wire::kIcrcBytes : sizeof(wire::Ethernet)) + bit / 8] ^= 1U << bit % 8;
  }
  if (happens(faults_.duplicate) || fate.duplicate) {
    note("duplicated", frame, counts.duplicated);
    hold(now, {}, frame, counts);
  }
  if (happens(faults_.reorder)) fate.late += kReorderDelay;
  if (fate.late != Time{}) note("delayed", frame, counts.reordered);
  if (fate.late == Time{} && faults_.delay_ns == 0 && faults_.bits_per_second == 0) return true;
  hold(now, fate.late, frame, counts);
  return false;
}

Impairment::Held* Impairment::take_record() {
  if (unused_.empty())
    return slots_used_ != kMostHeld ? new (records_.data() + slots_used_++ * sizeof(Held)) Held : nullptr;
  Held& held = unused_.front();
  unused_.pop_front();
  return &held;
}

void Impairment::hold(Time now, Time late, std::span<const uint8_t> frame, transport::FaultCounts& counts) {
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
  uint8_t* const slot = slots_.data() + (held - reinterpret_cast<Held*>(records_.data())) * kSlotBytes;
  held->due = Time(sent) + Time(faults_.delay_ns) + late;
  held->frame = {slot + reinterpret_cast<uintptr_t>(frame.data()) % kLineBytes, frame.size()};
  memory::copy(held->frame.data(), frame.data(), frame.size());
  Queue& queue = late == Time{} ? in_order_ : reordered_;
  if (queue.empty() || queue.back().due <= held->due) return queue.push_back(*held);
  auto before = queue.before_begin();
  while (std::next(before)->due <= held->due) ++before;
  queue.insert_after(before, *held);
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
