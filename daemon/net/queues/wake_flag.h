// How a producer wakes a consumer that may be asleep, with no system call while it is awake.
#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "ipc/rings.h"
#include "ipc/support/fd.h"

namespace roced::net {

// May lie in shared memory. Each side brings its own descriptor for the same eventfd.
class WakeFlag {
 public:
  // For the consumer, which then looks for work once more before it sleeps.
  void arm(const ipc::Fd& fd) {
    eventfd_t ignored = 0;
    eventfd_read(fd.get(), &ignored);
    armed_.store(1, std::memory_order_relaxed);
    ipc::full_fence();
  }
  // For the producer, after it has queued work.
  void ring(const ipc::Fd& fd) {
    ipc::full_fence();
    if (armed_.load(std::memory_order_relaxed) != 0 && armed_.exchange(0) != 0) eventfd_write(fd.get(), 1);
  }

 private:
  std::atomic<uint32_t> armed_ = 0;
};

}  // namespace roced::net
