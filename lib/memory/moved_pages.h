#pragma once

#include "ipc/support/mapping.h"
#include "lib/memory/arena.h"
#include "lib/memory/registered_range.h"

namespace roced::lib {

// Pages that were moved or allocated together, at the addresses that they had then.
struct Extent : PageRange {
  enum Kind { kMoved, kAllocated, kFreed };

  // Whether the mapping has the extent's pages where they were.
  bool is_at_home(const Vma& vma) const {
    return slot.is_mapped_by(vma) && vma.offset - slot.offset == vma.start - start;
  }

  Kind kind = kMoved;
  Slot slot;
  Extent* next_free = nullptr;
};

// Calls visit(mapping) wherever the program has the extent's pages, until it returns false, and says if it never did.
// The program may have unmapped them, moved them, or grown their mapping.
template <class Visit>
bool for_each_place_of(const Extent& extent, Visit visit) {
  size_t at_home = 0;
  for_each_vma(extent.start, extent.end + page_size(), [&](const Vma& vma) {
    at_home += extent.is_at_home(vma) ? vma.bytes() + (vma.end > extent.end ? extent.bytes() : 0) : 0;
    return true;
  });
  const bool whole = at_home == extent.bytes();
  const Slot slot = extent.slot;
  bool all = true;
  for_each_vma(whole ? extent.start : 0, whole ? extent.end : UINTPTR_MAX,
               [&](const Vma& vma) { return all = !slot.is_mapped_by(vma) || visit(vma); });
  return all;
}

// The pages that lie in the arena: those from roced_alloc, and those that ROCED_MEMORY=move has moved there for as long
// as a region covers them. Not thread-safe; only the constructor allocates or throws.
class MovedPages {
 public:
  explicit MovedPages(RangeIndex<RegisteredRange>& regions) : regions_(regions) {}

  Arena& arena() { return arena_; }
  RangeIndex<Extent>& extents() { return extents_; }

  // Moves those of these whole pages that are private, anonymous and writable, and that no region covers yet.
  void move_in(uintptr_t start, uintptr_t end);
  // Gives back the pages in this range that no region covers any more.
  void release(uintptr_t start, uintptr_t end);
  // For MADV_DONTNEED, which would leave shared pages as they are.
  void discard(uintptr_t start, uintptr_t end);

  // Null if there is no room.
  void* allocate(size_t bytes);
  // Its pages stay for as long as a region has them.
  void free(uintptr_t start);

 private:
  static constexpr size_t kMostExtents = 65536;  // more than a process may have mappings by default

  void move_stretch(const Vma& stretch);
  void add(Extent::Kind kind, uintptr_t start, size_t bytes, const Slot& slot);
  void remove(Extent& extent);

  RangeIndex<RegisteredRange>& regions_;
  Arena arena_;
  RangeIndex<Extent> extents_;
  size_t moved_ = 0;  // extents
  Extent* free_ = nullptr;
  size_t storage_used_ = 0;
  const ipc::Mapping storage_ = ipc::Mapping::anonymous(kMostExtents * sizeof(Extent));
};

}  // namespace roced::lib
