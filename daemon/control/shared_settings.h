#pragma once

#include <string>
#include <vector>

#include "daemon/control/protection.h"
#include "daemon/net/options.h"
#include "daemon/transport/congestion.h"
#include "daemon/worker/idle.h"

namespace roced::control {

struct SharedSettings {
  std::string socket;
  std::vector<unsigned> cores;  // which the workers take in turn; if it is empty they are not pinned
  std::optional<uint32_t> worker_count;
  worker::Idle idle = worker::Idle::kSleep;
  bool strict_keys = false;
  Protection protection;
  net::Options network;
  bool dcqcn = true;
  transport::CongestionSettings congestion;
  transport::RecoverySettings recovery;

  uint32_t workers() const { return worker_count.value_or(cores.empty() ? 1 : cores.size()); }
  std::optional<unsigned> core_of(uint32_t worker) const {
    return cores.empty() ? std::nullopt : std::optional(cores[worker % cores.size()]);
  }
};

}  // namespace roced::control
