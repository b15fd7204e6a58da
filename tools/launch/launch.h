// `roce run`. Both give the command's exit status, or 128 plus the signal that ended it, and throw ipc::Error.
#pragma once

#include "tools/launch/run_record.h"

namespace roced::tools {

// With the daemon at `socket`. The command takes the place of this process, unless its traffic is to be counted.
int run_shared(const std::string& socket, const LaunchOptions& options);

// With a daemon of its own.
int run_private(const LaunchOptions& options, RunRecord& record);

}  // namespace roced::tools
