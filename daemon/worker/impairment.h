#pragma once

#include <atomic>
#include <boost/intrusive/slist.hpp>
#include <memory>
#include <random>

#include "daemon/transport/runtime.h"
#include "daemon/worker/frame_rules.h"
#include "ipc/faults.h"
#include "ipc/support/mapping.h"

namespace roced::worker {

// Injects faults into the frames of one worker on one link. It reads no clock, and allocates only when it is made.
class Impairment {
 public:
  // Frames that are delayed, or wait for the rate limit. Further ones are dropped, as by a full switch.
  static constexpr uint32_t kMostHeld = 8192;
  // A reordered frame is held this much longer than the others.
  static constexpr transport::Time kReorderDelay = std::chrono::microseconds(50);

  // Until when a device's rate limit is used up, in nanoseconds. Its workers and links share one.
  using Line = std::shared_ptr<std::atomic<int64_t>>;

  // `stream` tells apart the impairments that share a seed.
  Impairment(const ipc::Faults& faults, uint32_t stream, Line line);

  // What goes with the faults, and may change while frames are held.
  struct Extras {
    FrameRules rules;
    const ipc::Trace* trace = nullptr;
    uint32_t link = 0;
  };
  Extras extras;

  // Seals the sink's new frames, and changes, removes or holds some. Then adds the held ones whose time has come.
  void apply(transport::Time now, transport::FrameSink& sink, transport::FaultCounts& counts);
  transport::Time next_deadline() const { return std::min(first_due(in_order_), first_due(reordered_)); }

 private:
  struct Held : boost::intrusive::slist_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    transport::Time due;
    std::span<uint8_t> frame;
  };
  using Queue = boost::intrusive::slist<Held, boost::intrusive::cache_last<true>>;

  // A frame keeps its offset within a cache line, since copies between equal offsets are faster.
  static constexpr size_t kLineBytes = 64, kSlotBytes = ipc::round_up(wire::kMaxFrame + kLineBytes, kLineBytes);

  static transport::Time first_due(const Queue& queue) { return queue.empty() ? transport::kNever : queue.front().due; }

  bool happens(double chance) { return chance > 0 && static_cast<double>(random_() >> 11) * 0x1p-53 < chance; }
  // Returns whether the frame is to go now.
  bool impair(transport::Time now, std::span<uint8_t> frame, transport::FaultCounts& counts);
  // Rules and random faults that fall on one frame.
  struct Fate {
    bool drop = false, corrupt = false, duplicate = false;
    transport::Time late{};
  };
  Fate follow_rules(std::span<const uint8_t> frame) const;
  void note(const char* what, std::span<const uint8_t> frame, uint64_t& count) const;
  void hold(transport::Time now, transport::Time late, std::span<const uint8_t> frame, transport::FaultCounts& counts);
  // Null if every slot is in use.
  Held* take_record();
  void release(transport::Time now, transport::FrameSink& sink);

  ipc::Faults faults_;
  std::mt19937_64 random_;
  Line line_;
  ipc::Mapping slots_ = ipc::Mapping::anonymous(kMostHeld * kSlotBytes);
  ipc::Mapping records_ = ipc::Mapping::anonymous(kMostHeld * sizeof(Held));  // one for each slot
  uint32_t slots_used_ = 0;
  Queue in_order_, reordered_;  // each by when its frames fall due
  Queue unused_;
};

}  // namespace roced::worker
