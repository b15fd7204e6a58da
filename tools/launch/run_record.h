#pragma once

#include "tools/faults/rule_totals.h"
#include "tools/launch/options.h"

namespace roced::tools {

// A run's fault rules and its trace: gives them to each of its daemons, and gathers what came of them.
class RunRecord {
 public:
  // What one process has called, if the run's last rule counts that.
  struct Census {
    std::string host, process;
    uint32_t nth_process;
    std::map<std::string, uint64_t> calls;
  };

  // Throws ipc::Error if the trace cannot be written.
  explicit RunRecord(const LaunchOptions& options, bool takes_census = false);

  // Due before its random faults are set, so that they are traced. The host's name is empty outside a cluster. Throws
  // ipc::Error and std::invalid_argument.
  void prepare(const std::string& socket, uint32_t host, const std::string& host_name) const;
  // Due before a daemon stops. One that has gone has taken its counts with it.
  void collect(const std::string& socket, const std::string& host_name);
  // Prints what each rule did, and writes the trace. Throws ipc::Error.
  void finish(bool is_cluster) const;

  RuleTotals totals;
  std::vector<Census> census;

 private:
  const LaunchOptions& options_;
  const bool takes_census_;
  ipc::Fd trace_output_, trace_memory_;
};

}  // namespace roced::tools
