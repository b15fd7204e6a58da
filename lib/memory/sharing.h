// This process's memory as daemons reach it. Thread-safe and fork-safe; failures throw ipc::Error.
#pragma once

#include <memory>

#include "ipc/messages.h"
#include "ipc/support/fd.h"

namespace roced::lib {

// Keeps a region's memory reachable. Destroy it only once the daemon has revoked the key.
class RegionMemory {
 public:
  RegionMemory();
  // Fills in the address and the pieces of `range`. `access` is the region's ibv_access_flags.
  RegionMemory(void* address, size_t length, uint32_t access, ipc::Range& range);
  RegionMemory(RegionMemory&& other) noexcept;
  RegionMemory& operator=(RegionMemory&& other) noexcept;
  ~RegionMemory();

 private:
  struct State;
  friend void* allocate_shared(size_t bytes);

  std::unique_ptr<State> state_;
};

// The arena's descriptor for a daemon to map, or -1. It stays open for the life of the process.
int arena_fd();
// A descriptor for a daemon to copy through. Empty if the process may not open its own memory.
ipc::Fd open_own_memory();
ipc::Fd open_own_maps();
// A page at a random address, by which a daemon can tell this address space from any other; or 0.
uint64_t guard_page();

void* allocate_shared(size_t bytes);
void free_shared(void* address);

}  // namespace roced::lib
