#pragma once

#include <atomic>
#include <utility>

#include "daemon/transport/time.h"
#include "ipc/rings.h"

namespace roced::worker {

// The share of its recent time that a worker spent on frames, for other threads to read without asking it.
class alignas(ipc::kIsolated) LoadMeter {
 public:
  static constexpr transport::Time kWindow = std::chrono::milliseconds(20);

  // For the worker, whenever it reads the clock. `frames` is how many it has sent and received so far.
  void update(transport::Time now, uint64_t frames) {
    constexpr transport::Time kLongestPass = std::chrono::microseconds(200);  // any more was spent off the processor
    const transport::Time step = now - std::exchange(last_update_, now);
    if (frames != std::exchange(frames_, frames)) busy_ += std::min(step, kLongestPass);
    const transport::Time elapsed = now - window_began_.load(std::memory_order_relaxed);
    if (elapsed < kWindow) [[likely]]
      return;
    load_.store(std::chrono::duration<double>(std::exchange(busy_, {})) / elapsed, std::memory_order_relaxed);
    window_began_.store(now, std::memory_order_relaxed);
  }

  // From 0 to 1. A worker that has not updated it lately has been asleep.
  double read(transport::Time now) const {
    return now - window_began_.load(std::memory_order_relaxed) < 3 * kWindow ? load_.load(std::memory_order_relaxed)
                                                                             : 0;
  }

 private:
  std::atomic<transport::Time> window_began_{};
  std::atomic<double> load_ = 0;
  transport::Time last_update_{}, busy_{};
  uint64_t frames_ = 0;
};

}  // namespace roced::worker
