#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <vector>

#include "daemon/net/queues/frame.h"

namespace roced::net {

using Duration = std::chrono::nanoseconds;
constexpr Duration kForever = Duration::max();

// A total that one thread adds to and another reads.
class SharedCounter {
 public:
  void add(uint64_t count = 1) { total_.store(read() + count, std::memory_order_relaxed); }
  uint64_t read() const { return total_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> total_ = 0;
};

// One worker's way to move frames on one port. Nothing here blocks or throws.
class DriverQueue {
 public:
  DriverQueue() = default;
  DriverQueue(const DriverQueue&) = delete;
  DriverQueue& operator=(const DriverQueue&) = delete;
  virtual ~DriverQueue() = default;

  // Returns how many frames it stored.
  virtual uint32_t receive(std::span<rte_mbuf*, kBurst> frames) = 0;
  // Takes as many of the first frames as it has room for, and returns how many.
  virtual uint32_t transmit(std::span<rte_mbuf*> frames) = 0;
  // Whether it has frames that it has taken from the kernel, and has yet to give out.
  virtual bool holds_frames() const { return false; }
  // Returns how long the worker may now sleep, if any of `wake_fds` becoming readable ends the sleep.
  virtual Duration prepare_to_sleep() { return kForever; }

  // These are for the control thread.
  // Totals of frames that arrived when there was no room, and of frames that were taken but could not be sent.
  virtual uint64_t missed() { return 0; }
  virtual uint64_t send_errors() { return 0; }

  std::vector<int> wake_fds;  // set by the constructor
  bool watched = false;       // whether its PortQueue has them in an epoll set
};

}  // namespace roced::net
