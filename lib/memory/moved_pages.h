#pragma once

#include "ipc/support/mapping.h"
#include "lib/memory/arena.h"
#include "lib/memory/registered_range.h"

namespace roced::lib {

// ROCED_MEMORY.
enum class MemoryMode { kCopy, kAuto, kMove };

// Pages that were moved or allocated together, at the addresses that they had then.
struct Extent : PageRange {
  enum Kind { kMoved, kAllocated, kFreed };

  // Whether the mapping has the extent's pages where they were.
  bool is_at_home(const Vma& vma) const {
    return slot.is_mapped_by(vma) && vma.offset - slot.offset == vma.start - start;
  }

  Kind kind = kMoved;
  Slot slot;
  uint64_t reach = 0;    // how much of the slot has ever been mapped
  bool is_left = false;  // by the last attempt to give all pages back
  Extent* next_free = nullptr;
};

// Calls visit(mapping) wherever the program has the extent's pages, until it returns false, and says if it never did.
// A call that the library did not see may have unmapped them, moved them, or grown their mapping.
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

// Decides which pages lie in the arena. In the default mode pages are there only while the program cannot tell: it
// has one thread, nothing else refers to its pages, and the library sees its calls to libc. Before any of that ends,
// they all go back. Not thread-safe; only the constructor allocates or throws.
class MovedPages {
 public:
  MovedPages(MemoryMode mode, bool watched, RangeIndex<RegisteredRange>& regions)
      : mode_(mode), watched_(watched), regions_(regions) {}

  MemoryMode mode() const { return mode_; }
  Arena& arena() { return arena_; }
  RangeIndex<Extent>& extents() { return extents_; }

  // Moves what it may of whole pages that no region covers yet. Returns why it left any private ones.
  ipc::CopyReason move_in(uintptr_t start, uintptr_t end);
  // Gives back the pages in this range that no region covers any more, and any that could not go back earlier.
  void release(uintptr_t start, uintptr_t end);
  // If any pages in the range were moved, gives back all that were, while their regions go on working.
  void give_back_all(uintptr_t start, uintptr_t end, ipc::CopyReason reason);
  // For MADV_DONTNEED of pages that are allocated, or were moved and could not go back.
  void replace_with_zeroes(uintptr_t start, uintptr_t end);
  // For what mremap has added to moved pages that could not go back. It would show the pages that once followed them.
  void blank_growth(uintptr_t start, uintptr_t end);
  // Whether the range has moved pages that could not go back.
  bool has_stranded(uintptr_t start, uintptr_t end);

  // Null if there is no room.
  void* allocate(size_t bytes);
  // Its pages stay for as long as a region has them.
  void free(uintptr_t start);

 private:
  static constexpr size_t kMostExtents = 65536;  // more than a process may have mappings by default

  ipc::CopyReason check_process(const ProcessStatus& status, size_t bytes) const;
  ipc::CopyReason move_mapping(const Vma& vma, const ProcessStatus& status);
  ipc::CopyReason move_stretch(const Vma& stretch, MappingFlags flags, const ProcessStatus& status);
  bool may_move_out(const ProcessStatus& status) const;
  bool move_out(const Extent& extent, const ProcessStatus& status, bool mirrored);
  void set_phase(ipc::RegionState::Phase phase, ipc::CopyReason reason);
  Extent* moved_extent_of(const Vma& vma);
  void add(Extent::Kind kind, uintptr_t start, size_t bytes, const Slot& slot);
  void remove(Extent& extent);

  const MemoryMode mode_;
  const bool watched_;
  RangeIndex<RegisteredRange>& regions_;
  Arena arena_;
  RangeIndex<Extent> extents_;
  size_t moved_ = 0;               // extents
  bool has_leftovers_ = false;     // moved pages that no region covers
  bool may_have_strayed_ = false;  // pages that could not go back, which mremap may have taken anywhere
  Extent* free_ = nullptr;
  size_t storage_used_ = 0;
  const ipc::Mapping storage_ = ipc::Mapping::anonymous(kMostExtents * sizeof(Extent));
};

}  // namespace roced::lib
