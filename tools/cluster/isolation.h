// The namespaces and mounts of a cluster. All throw ipc::Error, which names the setting that is in the way.
#pragma once

#include <sys/types.h>

#include "tools/cluster/layout.h"

namespace roced::tools::cluster {

// Moves this process to new network and mount namespaces, in a new user namespace unless it is privileged, and makes
// the cluster's files. Its user id stays what it was.
void isolate_cluster(const Shape& shape);

// As fork, but the child is the first process of a host's namespaces.
pid_t fork_host();
// For that child: its name, and its own /proc, /sys, /dev/shm and /run/roced.
void furnish_host(uint32_t host);

// Lets the next program that this process runs open packet sockets on its host.
void bequeath_raw_sockets();

}  // namespace roced::tools::cluster
