// Frames through ordinary UDP sockets, which need no privilege.
#pragma once

#include <memory>

#include "daemon/net/kernel/netlink.h"
#include "daemon/net/queues/driver_queue.h"

namespace roced::net {

// One for each worker, which gets the frames of its own QPs. They hold the interface's UDP port 4791. Throws
// ipc::Error.
std::vector<std::unique_ptr<DriverQueue>> open_udp_queues(const KernelLink& link, uint32_t workers, rte_mempool* pool);

}  // namespace roced::net
