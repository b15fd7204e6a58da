// Frames between two processes, through rings in shared memory.
#pragma once

#include <memory>

#include "daemon/net/queues/driver_queue.h"
#include "ipc/support/fd.h"

namespace roced::net {

class PortQueue;

// What one daemon receives on: for each of its workers, a ring from each worker that the peer may have. These
// descriptors go to the peer: the memory, and then an eventfd that wakes each worker. Both functions throw ipc::Error.
std::vector<ipc::Fd> make_shared_rings(uint32_t workers);

// One queue for each of our workers, which sends each frame to the peer's worker that owns its QP. Whatever the peer
// then writes, and whenever it dies, the memory stays mapped and every access stays inside it.
//
// The rings may have been in use, by a daemon with another number of workers. One that has no rings sends by `relay`.
std::vector<std::unique_ptr<DriverQueue>> open_shared_queues(std::span<const ipc::Fd> ours,
                                                             std::span<const ipc::Fd> theirs, uint32_t workers,
                                                             PortQueue& relay, rte_mempool* pool);

}  // namespace roced::net
