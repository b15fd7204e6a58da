#pragma once

#include <array>
#include <atomic>

#include "daemon/transport/time.h"
#include "ipc/bounds.h"

namespace roced::transport {

// A user's claim on the links. The first two change only while it has no QP.
struct Tenant {
  static constexpr uint32_t kMostWeight = 100;

  uint32_t weight = 1;
  uint64_t bits_per_second = 0;  // on each device, or 0 for no limit
  // By device: when all that it has sent will have been paid for. The workers share it.
  std::array<std::atomic<Time>, ipc::kMaxDevices> paid_until{};
};

// What every QP belongs to until a Runtime is given others.
inline Tenant sole_tenant;

}  // namespace roced::transport
