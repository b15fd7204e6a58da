#pragma once

#include "tools/cluster/layout.h"
#include "tools/launch/options.h"

namespace roced::tools::cluster {

// The life of a host's first process. It obeys the Orders that come through `supervisor`, runs what `roce cluster exec`
// asks for, and reaps orphans. Its daemon writes to `log`. Throws ipc::Error.
int serve_as_host(uint32_t host, const Shape& shape, const LaunchOptions& options, ipc::Fd supervisor, ipc::Fd log);

}  // namespace roced::tools::cluster
