// Frames through AF_PACKET sockets. The kernel keeps a copy of each one that arrives.
#pragma once

#include <memory>

#include "daemon/net/poller.h"
#include "daemon/net/queues/driver_queue.h"

namespace roced::net {

// One for each worker, which gets the frames of its own QPs. Both throw ipc::Error.
std::vector<std::unique_ptr<DriverQueue>> open_packet_queues(uint32_t ifindex, uint32_t workers, rte_mempool* pool,
                                                             Poller& poller);
// A queue that only sends.
std::unique_ptr<DriverQueue> open_packet_sender(uint32_t ifindex);

}  // namespace roced::net
