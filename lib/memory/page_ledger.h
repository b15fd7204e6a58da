#pragma once

#include <boost/icl/interval_map.hpp>
#include <map>

#include "ipc/messages.h"
#include "lib/memory/arena.h"

namespace roced::lib {

// ROCED_MEMORY.
enum class MemoryMode { kCopy, kAuto, kMove };

// What one region keeps as it is.
struct Claim {
  struct Stretch {
    uint64_t start, end;
  };
  std::vector<Stretch> shared;  // arena offsets, which stay shared
  std::vector<Stretch> copied;  // addresses, which are not moved: the daemon's writes to them could be lost
};

// Decides which pages are shared with the daemon, and counts the regions over each. Not thread-safe.
class PageLedger {
 public:
  explicit PageLedger(MemoryMode mode);

  // Null if the system would not give us one; then everything is copied.
  const Arena* arena() const { return arena_ ? &*arena_ : nullptr; }
  bool shares_pages() const { return !extents_.empty(); }

  // Shares what can be shared of accessible memory, and fills in the pieces of `range`. An on-demand range follows
  // addresses, whatever is mapped there, so all of it is copied.
  Claim claim(uintptr_t start, uintptr_t end, bool on_demand, ipc::Range& range);
  // Makes pages that no other region covers private again. The daemon must have finished with them.
  void release(const Claim& claim);

  // Fresh pages that are shared from the start. The caller unmaps them, then releases the claim.
  std::pair<void*, Claim> allocate(size_t bytes);

 private:
  // Pages that were moved together, into one slot of the arena.
  struct Extent {
    uintptr_t home;
    bool allocated;
    std::vector<uint32_t> claims;  // by page
    std::vector<bool> shared = std::vector<bool>(claims.size(), true);
    size_t shared_pages = claims.size();
    bool slot_reusable = true;

    uint64_t bytes() const { return claims.size() * page_size(); }
  };
  using Extents = std::map<uint64_t, Extent>;  // by slot
  using Counts = boost::icl::interval_map<uintptr_t, int>;

  bool may_move() const;
  bool afford_mappings();
  void move_pages(const Vma& range);
  void add_extent(uint64_t slot, uintptr_t home, size_t bytes, bool allocated);
  void claim_shared(const Vma& vma, Claim& claim);
  void release_shared(Claim::Stretch stretch);
  void make_private(uint64_t slot, Extent& extent, size_t first, size_t end);
  std::vector<Vma> places_of(uint64_t slot, const Extent& extent, size_t first, size_t end) const;

  MemoryMode mode_;
  std::optional<Arena> arena_;
  Extents extents_;
  Counts homes_, copied_;
  size_t mappings_estimate_ = 0, refusals_until_recount_ = 0;
};

}  // namespace roced::lib
