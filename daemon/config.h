#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/worker/idle.h"

namespace roced {

struct Config {
  std::string socket;
  std::vector<unsigned> cores;  // empty: one worker that is not pinned
  worker::Idle idle = worker::Idle::kSleep;
  bool strict_keys = false;
  std::string log_level = "info";

  uint32_t workers() const { return cores.empty() ? 1 : cores.size(); }
};

// Nothing if the arguments asked for help or the version, which have then been printed.
// Throws std::invalid_argument with one line that names the fault.
std::optional<Config> parse_arguments(int argc, const char* const* argv);

// As in "0,2-3". Throws std::invalid_argument.
std::vector<unsigned> parse_cores(const std::string& list);

}  // namespace roced
