#pragma once

#include <cstddef>

namespace roced::net {

// DPDK's environment, set up to need no privilege, no hugepages and no files. One per process, made before any
// other thread starts. Throws ipc::Error.
class Eal {
 public:
  explicit Eal(size_t megabytes);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();
};

// Gives the calling thread its own cache of frame buffers.
void register_thread();

}  // namespace roced::net
