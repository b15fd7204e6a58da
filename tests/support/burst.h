#pragma once

#include <vector>

#include "daemon/worker/receiver.h"

namespace roced::test {

// Frames that reach a scheduler together, as they do from a port. Each is a heap block of its own exact size, so that
// the sanitizer sees a read past its end.
class Burst {
 public:
  void add(uint32_t link, std::span<const uint8_t> frame) {
    const std::vector<uint8_t>& copy = copies_.emplace_back(frame.begin(), frame.end());
    frames_.push_back({nullptr, copy.data(), static_cast<uint32_t>(copy.size()), static_cast<uint16_t>(link), false});
  }
  bool full() const { return frames_.size() == net::kBurst; }

  // Returns whether there were any.
  bool deliver(worker::Scheduler& scheduler) const {
    worker::Receiver(scheduler).receive(frames_);
    return !frames_.empty();
  }
  bool deliver_singly(worker::Scheduler& scheduler) const {
    for (const net::Frame& frame : frames_) worker::Receiver(scheduler).receive({&frame, 1});
    return !frames_.empty();
  }

 private:
  std::vector<std::vector<uint8_t>> copies_;
  std::vector<net::Frame> frames_;
};

// Answers a doorbell that all the QPs of a simulation share.
inline void answer(ipc::Doorbell& doorbell, worker::Scheduler& scheduler) {
  static const ipc::Doorbell::Slots& every_slot = []() -> const ipc::Doorbell::Slots& {
    static ipc::Doorbell::Slots slots;
    for (std::atomic<uint64_t>& word : slots) word = UINT64_MAX;
    return slots;
  }();
  doorbell.drain(every_slot, [&](uint32_t slot) { scheduler.doorbell(slot); });
}

}  // namespace roced::test
