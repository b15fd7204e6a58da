#pragma once

#include "tools/observe/filter.h"

namespace roced::tools {

struct TopOptions {
  uint64_t interval_ns = 1'000'000'000;
  uint64_t count = 0;  // of reports; 0 is no end
  uint64_t rows = 10;  // the busiest clients, and QPs; 0 is all
};

// Prints rates once each interval: over the last screen on a terminal, or as a line of JSON. Throws ipc::Error.
void show_top(ipc::Connection& daemon, const Filter& filter, const TopOptions& options, bool json);

}  // namespace roced::tools
