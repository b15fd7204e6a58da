#pragma once

#include <sched.h>

#include <atomic>

#include "lib/system/single_threaded.h"

namespace roced::lib {

// Guards a ring against the program's own threads. Uncontended, it makes no system call.
class SpinLock {
 public:
  void lock() {
    // An atomic exchange would wait for every store in flight, and those to a ring must first come from a worker's
    // core.
    if (is_single_threaded()) return locked_.store(true, std::memory_order_relaxed);
    constexpr unsigned kSpinsBeforeYield = 1024;
    for (unsigned spins = 0; locked_.exchange(true, std::memory_order_acquire);) {
      while (locked_.load(std::memory_order_relaxed)) {
        if (++spins % kSpinsBeforeYield == 0) sched_yield();
      }
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_ = false;
};

}  // namespace roced::lib
