#pragma once

#include <string>

#include "daemon/net/options.h"

namespace roced::net {

// DPDK's environment. It needs no privilege, hugepages or files unless a port's device does. One per process, made
// before any worker starts. Throws ipc::Error.
class Eal {
 public:
  Eal(const Options& options, size_t megabytes);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();

 private:
  // For a DriverDeadline.
  std::string subject_;
  std::chrono::nanoseconds timeout_;
};

// While ports are starting, DPDK's messages are kept back so that a failure can be told in one line. This gives the
// first since the last call as " (message)", or nothing.
std::string take_dpdk_complaint();
// Throws ipc::Error if the kernel has refused to let a device reach some of DPDK's memory. DPDK only logs that, and
// the device is then deaf and dumb.
void check_dma_mappings();
// Sends those that were kept back, and all later ones, to the log.
void log_dpdk_messages();

// Gives the calling thread its own cache of frame buffers.
void register_thread();

}  // namespace roced::net
