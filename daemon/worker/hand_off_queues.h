#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>

#include "daemon/net/queues/steering.h"
#include "daemon/worker/wakeup.h"

namespace roced::worker {

// What joins the workers: queues of frames from each to each other, and the means to wake one.
class HandOffQueues {
 public:
  using Queue = boost::lockfree::spsc_queue<net::Frame>;

  enum Kind {
    kSteered,    // by their sender, on a link inside the daemon; the owner receives them
    kHandedOff,  // by a worker that received them, from a link that does not steer
    kKinds,
  };

  // The most frames that one worker can have on their way to others.
  static uint32_t frames_held(uint32_t workers) {
    return (workers - 1) * (kKinds * queue_frames(workers) + 2 * net::kBurst);
  }

  explicit HandOffQueues(uint32_t workers) : owners(workers), workers_(workers), wakeups_(workers) {
    for (uint32_t i = 0; i < workers * workers * kKinds; i++) queues_.emplace_back(queue_frames(workers));
  }

  uint32_t workers() const { return workers_; }
  Queue& queue(Kind kind, uint32_t from, uint32_t to) { return queues_[(to * workers_ + from) * kKinds + kind]; }
  Wakeup& wakeup(uint32_t worker) { return wakeups_[worker]; }

  net::QpOwners owners;

 private:
  static uint32_t queue_frames(uint32_t workers) { return std::max(2 * net::kBurst, 512 / workers); }

  uint32_t workers_;
  std::deque<Queue> queues_;
  std::vector<Wakeup> wakeups_;
};

// One worker's end of its queues of one kind.
class HandOffSender : public net::OtherWorkers {
 public:
  // A full queue holds frames back, so that none is lost. One that takes nothing for this long loses them instead,
  // until it takes one again, so that a stalled worker does not stall the others.
  static constexpr transport::Time kLongestStall = std::chrono::milliseconds(100);

  HandOffSender(HandOffQueues& queues, HandOffQueues::Kind kind, transport::Runtime& runtime)
      : queues_(queues), kind_(kind), runtime_(runtime), stalls_(queues.workers(), net::StallTimer(kLongestStall)) {}

  const net::QpOwners& owners() const override { return queues_.owners; }
  uint32_t steer(uint32_t worker, std::span<const net::Frame> frames) override;
  uint64_t frames_passed() const { return passed_; }

 private:
  HandOffQueues& queues_;
  HandOffQueues::Kind kind_;
  transport::Runtime& runtime_;
  std::vector<net::StallTimer> stalls_;
  uint64_t passed_ = 0;
};

}  // namespace roced::worker
