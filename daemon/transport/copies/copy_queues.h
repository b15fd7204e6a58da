#pragma once

#include "daemon/transport/copies/copy_queue.h"

namespace roced::transport {

// The queues that one worker has to look at.
struct CopyQueues {
  // A ring that has been empty for this long gives its memory back.
  static constexpr Time kColdAfter = std::chrono::milliseconds(500);

  void activate(CopyQueue& queue) {
    queue.holds_memory = true;
    if (queue.is_linked() && queue.idle_since == kNever) return;
    queue.unlink();
    queue.idle_since = kNever;
    active.push_back(queue);
  }
  // Due after each stage that may have submitted jobs.
  void publish() {
    for (CopyQueue& queue : active) queue.publish();
  }
  Time next_deadline() const { return idle.empty() ? kNever : idle.front().idle_since + kColdAfter; }

  CopyList<CopyQueue> active;  // with entries or waiters
  CopyList<CopyQueue> idle;    // the oldest first
};

}  // namespace roced::transport
