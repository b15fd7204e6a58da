// The commands that look at a running daemon. Each prints for a person, or JSON. They throw ipc::Error.
#pragma once

#include "tools/observe/filter.h"

namespace roced::tools {

struct StatsQuery {
  std::string device;  // with either of these, nothing else is shown
  std::optional<uint64_t> worker;
  bool drops = false;  // and no other counter
  bool all = false;    // those that are zero too, which JSON always has
};

// An empty name means every device.
void show_status(ipc::Connection& daemon, const std::string& only_device, bool json);
void show_stats(ipc::Connection& daemon, const StatsQuery& query, bool json);
void list_keys(ipc::Connection& daemon, const Filter& filter, bool json);
void explain_key(ipc::Connection& daemon, uint32_t key, bool json);

}  // namespace roced::tools
