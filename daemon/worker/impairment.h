#pragma once

#include <atomic>
#include <memory>
#include <queue>
#include <random>

#include "daemon/transport/context.h"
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

  // Seals the sink's new frames, and changes, removes or holds some. Then adds the held ones whose time has come.
  void apply(transport::Time now, transport::FrameSink& sink, transport::FaultCounts& counts);
  transport::Time next_deadline() const { return held_.empty() ? transport::kNever : held_.top().due; }

 private:
  struct Held {
    transport::Time due;
    uint64_t order;
    uint32_t slot, length;

    bool operator<(const Held& other) const { return std::tie(other.due, other.order) < std::tie(due, order); }
  };

  bool happens(double chance) { return chance > 0 && static_cast<double>(random_() >> 11) * 0x1p-53 < chance; }
  // Returns whether the frame is to go now.
  bool impair(transport::Time now, std::span<uint8_t> frame, transport::FaultCounts& counts);
  void hold(transport::Time now, transport::Time delay, std::span<const uint8_t> frame, transport::FaultCounts& counts);
  void release(transport::Time now, transport::FrameSink& sink);
  uint8_t* slot(uint32_t number) const { return slots_.data() + size_t{number} * wire::kMaxFrame; }

  ipc::Faults faults_;
  std::mt19937_64 random_;
  Line line_;
  ipc::Mapping slots_ = ipc::Mapping::anonymous(kMostHeld * wire::kMaxFrame);
  std::vector<uint32_t> unused_;
  std::priority_queue<Held> held_;
  uint64_t order_ = 0;
};

}  // namespace roced::worker
