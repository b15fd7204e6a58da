#pragma once

#include "lib/memory/region_memory.h"
#include "lib/objects/context.h"

namespace roced::lib {

// The handle of a region or window is the index of its key.
constexpr uint32_t index_of(uint32_t key) { return key >> 8; }
constexpr uint32_t key_with_tag(uint32_t handle, uint32_t tag) { return handle << 8 | (tag & 0xFF); }

// After ibv_fork_init, keeps a region's pages from children as the system's library does. Throws ipc::Error.
class ForkExclusion {
 public:
  ForkExclusion() = default;
  ForkExclusion(void* address, size_t length, uint32_t access);
  ForkExclusion& operator=(ForkExclusion&& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(length_, other.length_);
    return *this;
  }
  ~ForkExclusion();

 private:
  void* address_ = nullptr;
  size_t length_ = 0;
};

struct Mr : ibv_mr {
  uint32_t access = 0;
  uint64_t iova = 0;
  bool fast = false, imported = false;
  std::shared_ptr<ibv_dm> device_memory;  // that it lies in, if any
  ForkExclusion fork_exclusion;           // ends after the pages have come back
  std::unique_ptr<RegionMemory> memory;   // null for a fast region
  std::unique_ptr<Watcher> watcher;

  bool is_on_demand() const { return (access & IBV_ACCESS_ON_DEMAND) != 0; }
};

// Null, with errno set, if it fails.
ibv_mr* register_region(ibv_pd* pd, void* address, size_t length, uint64_t iova, uint32_t access);
// Fills in the public fields, and has the context keep it.
ibv_mr* keep_region(ibv_pd* pd, std::shared_ptr<Mr> region, uint32_t key);
// A fast region in the Free state. Throws ipc::Error.
ibv_mr* allocate_fast_region(ibv_pd* pd, uint32_t max_segments);

}  // namespace roced::lib
