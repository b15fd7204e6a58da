#pragma once

#include <cstdint>
#include <map>

#include "ipc/device_limits.h"
#include "ipc/quotas.h"

namespace roced::control {

// How the daemon keeps one client from harming the others.
struct Protection {
  static constexpr uint64_t kMaxConnections = 16384;

  ipc::Quotas quotas;
  ipc::DeviceLimits limits;
  // Of each user but root and the daemon's own. More gives EUSERS.
  uint64_t user_connections = kMaxConnections / 2;
};

}  // namespace roced::control
