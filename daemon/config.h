#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/control/protection.h"
#include "daemon/net/options.h"
#include "daemon/service/accounts.h"
#include "daemon/transport/congestion.h"
#include "daemon/worker/idle.h"

namespace roced {

struct Config {
  std::string socket;
  service::SocketAccess socket_access;
  std::optional<service::Account> user;  // whom to become once the ports are open
  std::vector<unsigned> cores;           // empty: one worker that is not pinned
  worker::Idle idle = worker::Idle::kSleep;
  bool strict_keys = false;
  std::string log_level = "info";
  std::string metrics;  // where to serve them, if anywhere
  bool metrics_clients = false;
  control::Protection protection;
  net::Options network;
  bool dcqcn = true;
  transport::CongestionSettings congestion;

  uint32_t workers() const { return cores.empty() ? 1 : cores.size(); }
};

// Reads the flags, and the file that they name. Gives nothing if they asked for help, the version or a check, which
// has then been printed. Throws std::invalid_argument with a line for each fault.
std::optional<Config> parse_arguments(int argc, const char* const* argv);

}  // namespace roced
