#pragma once

#include <boost/container/static_vector.hpp>

#include "daemon/net/link_queue.h"
#include "daemon/worker/exchange.h"
#include "daemon/worker/scheduler.h"

namespace roced::worker {

// Brings one worker the frames of its QPs, and hands other frames to their owners.
//
// When an owner's queue is full, this worker stops reading its links but keeps taking frames from the others.
// So hand-off neither drops a frame nor deadlocks.
class Intake {
 public:
  Intake(uint32_t worker, Exchange& exchange, Scheduler& scheduler)
      : worker_(worker), exchange_(exchange), scheduler_(scheduler), outgoing_(exchange.workers()) {}

  // Returns whether any frame moved.
  bool poll(std::span<net::LinkQueue> links);
  bool holds_frames() const { return held_ != 0; }
  uint64_t handed_off() const { return handed_off_; }

 private:
  using Burst = std::array<net::Frame, net::kBurst>;

  void consume(std::span<const net::Frame> frames);
  // Moves other workers' frames to `outgoing_`, and returns how many are left at the front.
  uint32_t sort(std::span<net::Frame> frames);
  bool hand_off();

  uint32_t worker_;
  Exchange& exchange_;
  Scheduler& scheduler_;
  std::vector<boost::container::static_vector<net::Frame, net::kBurst>> outgoing_;
  uint32_t held_ = 0;
  uint32_t first_link_ = 0;
  uint64_t handed_off_ = 0;
};

}  // namespace roced::worker
