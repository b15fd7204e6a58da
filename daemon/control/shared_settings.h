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
  std::vector<unsigned> cores;  // empty: one worker that is not pinned
  worker::Idle idle = worker::Idle::kSleep;
  bool strict_keys = false;
  Protection protection;
  net::Options network;
  bool dcqcn = true;
  transport::CongestionSettings congestion;

  uint32_t workers() const { return cores.empty() ? 1 : cores.size(); }
};

}  // namespace roced::control
