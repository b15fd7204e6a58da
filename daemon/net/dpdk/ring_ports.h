// DPDK ring ports: links that stay inside the daemon. Queue n is written and read by worker n alone; frames for
// other workers go through OtherWorkers.
#pragma once

#include <array>
#include <string>

#include "daemon/net/queues/frame.h"

namespace roced::net {

constexpr uint32_t kRingFrames = 128;

// These give DPDK's port numbers, and throw ipc::Error.
uint16_t start_loopback(const std::string& name, uint32_t workers, rte_mempool* pool);
std::array<uint16_t, 2> start_pair(uint32_t workers, rte_mempool* pool);

}  // namespace roced::net
