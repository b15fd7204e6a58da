#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace roced::ipc {

// For a thread that spins while it waits for another. With few cores it may be keeping that very thread from running,
// so it should yield soon if its core is shared, and otherwise only rarely. Yielding is also how it finds out.
class SpinBackoff {
 public:
  bool crowded() const { return crowded_for_.load(std::memory_order_relaxed) != 0; }

  void yield() {
    // A yield that runs nobody else takes well under this. One such proves little: the scheduler often lets the
    // caller go on although another thread is waiting.
    constexpr std::chrono::nanoseconds kAlone(1500);
    constexpr uint32_t kYieldsToForget = 32;
    const auto start = std::chrono::steady_clock::now();
    sched_yield();
    const bool shared = std::chrono::steady_clock::now() - start > kAlone;
    const uint32_t left = crowded_for_.load(std::memory_order_relaxed);
    crowded_for_.store(shared ? kYieldsToForget : left - (left != 0 ? 1 : 0), std::memory_order_relaxed);
  }

 private:
  std::atomic<uint32_t> crowded_for_ = 0;
};

}  // namespace roced::ipc
