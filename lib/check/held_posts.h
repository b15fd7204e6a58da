// Send requests that the device has not yet noticed, which lets one QP overtake another.
#pragma once

#include <atomic>
#include <map>

#include "lib/check/delays.h"

namespace roced::lib::check {

struct Checker;
class SendQueue;

// All but `start` need a Guard.
class HeldPosts {
 public:
  // Starts the thread that publishes them when they are due. Throws ipc::Error.
  void start(Checker& checker);

  // For the queue's requests before `end`. A queue's times must not go back.
  void hold(SendQueue& queue, uint32_t end, Clock::time_point until);
  void forget(const SendQueue& queue);
  void release_all() { release(Clock::time_point::max()); }
  void abandon() { posts_.clear(); }

 private:
  struct Post {
    SendQueue* queue;
    uint32_t end;
  };

  void release(Clock::time_point now);
  [[noreturn]] void run(Checker& checker);

  std::multimap<Clock::time_point, Post> posts_;
  std::atomic<uint32_t> changes_ = 0;  // a futex
};

}  // namespace roced::lib::check
