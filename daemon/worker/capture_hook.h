#pragma once

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <span>

#include "daemon/transport/time.h"
#include "ipc/capture.h"

namespace roced::worker {

// Sees every frame of one worker, on that worker's thread. It must not block, allocate or throw.
class CaptureHook {
 public:
  virtual ~CaptureHook() = default;
  virtual void see(transport::Time now, uint32_t link, ipc::CaptureDirection direction,
                   std::span<const uint8_t> frame) = 0;
};

// With room for the captures and a trace.
using CaptureHooks = boost::container::static_vector<CaptureHook*, ipc::kMaxCaptures + 1>;

}  // namespace roced::worker
