#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>

#include "daemon/net/queues/frame.h"
#include "daemon/wire/numbers.h"
#include "daemon/worker/wakeup.h"

namespace roced::worker {

// What joins the workers: a queue of frames from each to each other, and the means to wake one.
// No NIC can steer by QP number, so a frame may arrive at any worker.
class HandOffQueues {
 public:
  using Queue = boost::lockfree::spsc_queue<net::Frame>;

  // The most frames that one worker can have on their way to others.
  static uint32_t frames_held(uint32_t workers) { return (workers - 1) * (queue_frames(workers) + 2 * net::kBurst); }

  explicit HandOffQueues(uint32_t workers) : workers_(workers), wakeups_(workers) {
    for (uint32_t i = 0; i < workers * workers; i++) queues_.emplace_back(queue_frames(workers));
  }

  uint32_t workers() const { return workers_; }
  uint32_t owner_of(wire::Qpn qpn) const {
    return qpn == wire::kMulticastQpn ? 0 : ipc::qp_owner(value(qpn), workers_);
  }
  Queue& queue(uint32_t from, uint32_t to) { return queues_[from * workers_ + to]; }
  Wakeup& wakeup(uint32_t worker) { return wakeups_[worker]; }

 private:
  static uint32_t queue_frames(uint32_t workers) { return std::max(2 * net::kBurst, 512 / workers); }

  uint32_t workers_;
  std::deque<Queue> queues_;
  std::vector<Wakeup> wakeups_;
};

}  // namespace roced::worker
