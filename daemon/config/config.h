#pragma once

#include <optional>
#include <string>

#include "daemon/control/shared_settings.h"
#include "daemon/server/accounts.h"

namespace roced {

struct Config : control::SharedSettings {
  server::SocketAccess socket_access;
  std::optional<server::Account> user;  // whom to become once the ports are open
  std::string log_level = "info";
  std::string metrics;  // where to serve them, if anywhere
  bool metrics_clients = false;
  bool detach = false;
  std::map<std::string, std::string> fixed_settings;  // those that a take-over cannot change, as they were given
};

// Throws std::invalid_argument with a line for each setting that differs from the running daemon's.
void require_same(const std::map<std::string, std::string>& running, const std::map<std::string, std::string>& wanted);

// Reads the flags, and the file that they name. Gives nothing if they asked for help, the version or a check, which
// has then been printed. Throws std::invalid_argument with a line for each fault.
std::optional<Config> parse_arguments(int argc, const char* const* argv);

}  // namespace roced
