#pragma once

#include <array>

#include "daemon/transport/time.h"
#include "daemon/wire/selective_ack.h"

namespace roced::transport {

// Packets that are missing at one end, and when each is to be sent or asked for again. Zeroes are an empty list.
struct Holes {
  struct Hole {
    uint64_t start, end;
    uint64_t next;  // to send, in this try
    Time due;
    uint32_t tries;
  };

  // Replaces the list by `gaps`, which count from `base`. Holes that were known keep their times.
  void update(uint64_t base, const wire::SelectiveAck::Gaps& gaps, Time due_if_new) {
    std::array<Hole, wire::SelectiveAck::kMostGaps> now;
    const Hole* old = holes.data();
    const Hole* const old_end = old + count;
    count = 0;
    for (const wire::Gap& gap : gaps) {
      const uint64_t start = base + gap.start, end = base + gap.end;
      while (old != old_end && old->end <= start) old++;
      const bool known = old != old_end && old->start <= start;
      now[count++] = known
                         ? Hole{start, end, std::max(old->next, start), old->due, old->start == start ? old->tries : 0}
                         : Hole{start, end, start, due_if_new, 0};
    }
    std::copy_n(now.begin(), count, holes.begin());
  }

  std::span<Hole> all() { return {holes.data(), count}; }

  size_t count;
  std::array<Hole, wire::SelectiveAck::kMostGaps> holes;
};

}  // namespace roced::transport
