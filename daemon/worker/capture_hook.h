#pragma once

#include <cstdint>
#include <span>

#include "daemon/transport/time.h"

namespace roced::worker {

// Sees every frame of one worker, on that worker's thread. It must not block, allocate or throw.
class CaptureHook {
 public:
  enum Direction { kIn, kOut };

  virtual ~CaptureHook() = default;
  virtual void see(transport::Time now, uint32_t link, Direction direction, std::span<const uint8_t> frame) = 0;
};

}  // namespace roced::worker
