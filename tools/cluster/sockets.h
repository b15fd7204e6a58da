// The Unix sockets within a cluster, and finding its hosts from inside. All throw ipc::Error.
#pragma once

#include "ipc/socket.h"
#include "tools/cluster/layout.h"

namespace roced::tools::cluster {

// Only the cluster's own user may connect.
ipc::Fd listen_at(const std::string& path);
// An empty descriptor if nobody listens.
ipc::Fd connect_to(const std::string& path);
// A connection on which a request comes within a few seconds or never. Empty if there was none.
ipc::Fd accept_from(const ipc::Fd& listener);

// Of the cluster that this process is in.
uint32_t count_hosts();
// By its name or its address. Throws std::invalid_argument.
uint32_t find_host(const std::string& name);

}  // namespace roced::tools::cluster
