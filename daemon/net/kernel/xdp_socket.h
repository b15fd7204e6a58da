// Frames through AF_XDP sockets. The kernel's network stack never sees those that arrive.
#pragma once

#include <memory>

#include "daemon/net/kernel/bpf_filters.h"
#include "daemon/net/kernel/netlink.h"
#include "daemon/net/queues/driver_queue.h"

namespace roced::net {

// Opens a socket on every receive queue of the interface, enters each in the filter, and shares them out: one
// DriverQueue for each worker. A frame must fit in a page, so the RoCE MTU is 2048 at most. Throws ipc::Error.
std::vector<std::unique_ptr<DriverQueue>> open_xdp_queues(const KernelLink& link, uint32_t workers, rte_mempool* pool,
                                                          XdpFilter& filter);

}  // namespace roced::net
