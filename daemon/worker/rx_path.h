#pragma once

#include <bitset>
#include <boost/container/static_vector.hpp>

#include "daemon/net/queues/link_queue.h"
#include "daemon/worker/capture_hook.h"
#include "daemon/worker/hand_off_queues.h"
#include "daemon/worker/receiver.h"

namespace roced::worker {

// Brings one worker the frames of its QPs, and hands other frames to their owners.
//
// When an owner's queue is full, this worker stops reading its links but keeps taking what the others hand off.
// So hand-off does not deadlock, and drops a frame only for a stalled worker. A multicast frame visits every worker, in
// order from the first.
class RxPath {
 public:
  RxPath(uint32_t worker, HandOffQueues& hand_off_queues, Receiver& receiver, transport::Runtime& runtime)
      : worker_(worker),
        hand_off_queues_(hand_off_queues),
        receiver_(receiver),
        runtime_(runtime),
        sender_(hand_off_queues, HandOffQueues::kHandedOff, runtime),
        outgoing_(hand_off_queues.workers()) {}

  // Returns whether any frame moved.
  bool poll(std::span<net::LinkQueue> links);
  // The same for frames that are already in the daemon.
  bool drain(std::span<net::LinkQueue> links);
  // A link that is cut has its frames dropped.
  void set_cut(uint32_t link, bool cut) { cut_[link] = cut; }
  bool holds_frames() const { return held_ != 0; }
  uint64_t handed_off() const { return sender_.frames_passed(); }

  CaptureHooks capture_hooks;

 private:
  using Burst = std::array<net::Frame, net::kBurst>;

  [[gnu::always_inline]] inline bool take_from(net::LinkQueue& link);
  [[gnu::noinline]] bool poll_other_workers();
  // Accounts for frames that have arrived on one link. False if it is cut, and they have been dropped.
  bool admit(std::span<const net::Frame> frames);
  void take_steered(std::span<net::Frame> frames);
  void consume(std::span<net::Frame> frames);
  // Moves multicast frames to `outgoing_` for the next worker, and returns how many others are left at the front.
  uint32_t pass_on(std::span<net::Frame> frames);
  bool can_pass_on() const { return worker_ + 1 == outgoing_.size() || outgoing_[worker_ + 1].size() <= net::kBurst; }
  // Moves other workers' frames to `outgoing_`, and returns how many are left at the front.
  uint32_t sort(std::span<net::Frame> frames);
  bool hand_off();

  uint32_t worker_;
  HandOffQueues& hand_off_queues_;
  Receiver& receiver_;
  transport::Runtime& runtime_;
  HandOffSender sender_;
  std::bitset<2 * ipc::kMaxDevices> cut_;
  std::vector<boost::container::static_vector<net::Frame, 2 * net::kBurst>> outgoing_;
  uint32_t held_ = 0;
  uint32_t first_link_ = 0;
};

}  // namespace roced::worker
