// `roce sweep`: runs a test once for each call that it makes, and fails that call.
#pragma once

#include "tools/launch/run_record.h"

namespace roced::tools {

struct SweepOptions {
  std::vector<std::string> calls;  // empty is all
  std::string error = "ENOMEM";
  std::optional<uint64_t> most, timeout_ns;
  bool ignores_leaks = false;
};

void add_sweep_options(CLI::App& command, SweepOptions& options);

// `run` runs the command once, on daemons of its own, and gives its status. This gives 1 if any run crashed, hung or
// leaked. Throws ipc::Error and std::invalid_argument.
int sweep(const SweepOptions& options, const LaunchOptions& launch,
          const std::function<int(const LaunchOptions&, RunRecord&)>& run);

}  // namespace roced::tools
