// How a region's memory becomes reachable for a daemon. Failures throw ipc::Error.
#pragma once

#include <memory>

#include "ipc/messages.h"
#include "lib/memory/device_link.h"

namespace roced::lib {

class PageLedger;

// Keeps a region's memory reachable. Destroy it only once the daemon has revoked the key.
class RegionMemory {
 public:
  // Faults the pages in, and moves them if it may. `access` is the region's ibv_access_flags.
  RegionMemory(DeviceLink& link, void* address, size_t length, uint32_t access);
  RegionMemory(const RegionMemory&) = delete;
  RegionMemory& operator=(const RegionMemory&) = delete;
  ~RegionMemory();

  // Sends the daemon the pieces that it can map, and returns the range to register. Hold DeviceLink::registering from
  // here until `activate`.
  ipc::Range send_pieces(uint64_t iova);
  // `state` is the block that the daemon answered with, or null. With a key, the library copies small messages from
  // the region as they are posted; `base` is what work requests call its first byte.
  void activate(std::shared_ptr<uint8_t> state, std::optional<uint32_t> key, uint64_t base);
  void stop_staging();

 private:
  class Survey;

  PageLedger* ledger_ = nullptr;  // null if the region is empty
  RegisteredRange range_;
  ipc::CopyReason reason_ = ipc::CopyReason::kNone;
  bool copies_shared_memory_ = false;
  std::shared_ptr<uint8_t> state_;
};

// roced_alloc and roced_free.
void* allocate_shared(size_t bytes);
void free_shared(void* address);

}  // namespace roced::lib
