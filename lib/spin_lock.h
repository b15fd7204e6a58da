#pragma once

#include <sched.h>

#include <atomic>

namespace roced::lib {

// Guards a ring against the program's own threads. Uncontended, it makes no system call.
class SpinLock {
 public:
  void lock() {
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
