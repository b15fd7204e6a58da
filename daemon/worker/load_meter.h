#pragma once

#include <atomic>

#include "daemon/transport/time.h"
#include "ipc/rings.h"

namespace roced::worker {

// The share of its recent time that a worker was busy, for other threads to read without asking it.
class alignas(ipc::kIsolated) LoadMeter {
 public:
  static constexpr transport::Time kWindow = std::chrono::milliseconds(20);

  // For the worker. `busy` is its total so far.
  void update(transport::Time now, transport::Time busy) {
    const transport::Time elapsed = now - window_began_.load(std::memory_order_relaxed);
    if (elapsed < kWindow) [[likely]]
      return;
    load_.store(std::chrono::duration<double>(busy - std::exchange(busy_before_, busy)) / elapsed,
                std::memory_order_relaxed);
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
  transport::Time busy_before_{};
};

}  // namespace roced::worker
