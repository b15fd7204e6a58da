#pragma once

#include "tools/cluster/layout.h"
#include "tools/launch/run_record.h"

namespace roced::tools::cluster {

// Makes the hosts, runs the command on the first, and gives its exit status. Throws ipc::Error.
int run_cluster(const Shape& shape, const LaunchOptions& options, RunRecord& record);

}  // namespace roced::tools::cluster
