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
  // By user id, or for all other users.
  static constexpr uint32_t kOtherUsers = UINT32_MAX;
  std::map<uint32_t, uint64_t> weights{{kOtherUsers, 1}}, bits_per_second{{kOtherUsers, 0}};
};

}  // namespace roced::control
