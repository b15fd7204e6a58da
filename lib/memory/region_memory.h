// How a region's memory becomes reachable for a daemon. Failures throw ipc::Error.
#pragma once

#include <memory>

#include "ipc/messages.h"
#include "lib/memory/engine/copy_engine.h"
#include "lib/memory/registered_range.h"

namespace roced::lib {

class PageLedger;
class SharedFiles;
struct Vma;

// Keeps a region's memory reachable. Destroy it only once the daemon has revoked the key.
class RegionMemory {
 public:
  // Faults the pages in, and moves them if that is asked for. `access` is the region's ibv_access_flags.
  RegionMemory(CopyEngine& engine, void* address, size_t length, uint32_t access);
  RegionMemory(const RegionMemory&) = delete;
  RegionMemory& operator=(const RegionMemory&) = delete;
  ~RegionMemory();

  // Sends the daemon the pieces that it can map, opens the rest to the copy engine, and returns the range to register.
  // No other thread of the context may do this until that request has been answered.
  ipc::Range publish(uint64_t iova);
  const EngineRegion& for_engine() const { return range_.memory; }

 private:
  // These give the reason why it must be copied, or kNone.
  ipc::CopyReason send_shared(const Vma& vma, const Vma& part, SharedFiles& files);
  ipc::CopyReason send_mappings();
  bool send_piece(const Vma& part, ipc::PieceKind kind, uint64_t extent_start, uint64_t extent_length, int fd);

  CopyEngine& engine_;
  PageLedger* ledger_ = nullptr;  // null if the region is empty
  RegisteredRange range_;
  std::unique_ptr<void, decltype(&std::free)> bitmap_{nullptr, std::free};
  uint32_t number_ = 0;  // at the engine
  bool has_pieces_ = false;
};

// roced_alloc and roced_free.
void* allocate_shared(size_t bytes);
void free_shared(void* address);

}  // namespace roced::lib
