#pragma once

#include <chrono>

#include "ipc/quotas.h"

namespace roced::control {

// How the daemon keeps one client from harming the others.
struct Protection {
  static constexpr uint64_t kMaxConnections = 16384;

  ipc::Quotas quotas;
  // Of each user but root and the daemon's own. More gives EUSERS.
  uint64_t user_connections = kMaxConnections / 2;
  // How long a client's memory may keep a worker from its other QPs. Zero is no limit.
  std::chrono::nanoseconds copy_timeout = std::chrono::milliseconds(250);
};

}  // namespace roced::control
