#include "lib/memory/moved_pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <new>

#include "ipc/bounds.h"
#include "lib/memory/write_guard.h"

namespace roced::lib {

// A copy engine may be writing to the pages that another region has, and that would be lost in a move.
void MovedPages::move_in(uintptr_t start, uintptr_t end) {
  for_each_vma(start, end, [&](const Vma& vma) {
    if (!vma.plain || vma.protection != (PROT_READ | PROT_WRITE) || overlaps_own_thread(vma.start, vma.end))
      return true;
    for (uintptr_t at = vma.start; at < vma.end;) {
      uintptr_t free_until = vma.end;
      const RegisteredRange* covering = regions_.find(at, vma.end, [&](const RegisteredRange& other) {
        free_until = std::min(free_until, other.start);
        return other.start <= at;
      });
      if (covering == nullptr) move_stretch(vma.clipped(at, free_until));
      at = covering != nullptr ? covering->end : free_until;
    }
    return true;
  });
}

void MovedPages::move_stretch(const Vma& stretch) {
  if (extents_.size() == kMostExtents || moved_ == ipc::kMaxExtents || stretch.bytes() > Arena::kSlotBytes) return;
  const std::optional<Slot> slot = arena_.take_slot();
  if (!slot) return;
  const size_t bytes = arena_.move_in(stretch, *slot);
  bytes != 0 ? add(Extent::kMoved, stretch.start, bytes, *slot) : arena_.discard(*slot);
}

// Pages that cannot go back now stay until another region over them is deregistered.
void MovedPages::release(uintptr_t start, uintptr_t end) {
  extents_.for_each(start, end, [&](Extent& extent) {
    if (extent.kind == Extent::kAllocated || regions_.overlaps(extent.start, extent.end)) return;
    const auto move_out = [&](const Vma& place) {
      return !regions_.overlaps(place.start, place.end) && !overlaps_own_thread(place.start, place.end) &&
             arena_.move_out(place, extent.slot);
    };
    if (extent.kind == Extent::kFreed || (VmaFinder() && for_each_place_of(extent, move_out))) remove(extent);
  });
}

void MovedPages::discard(uintptr_t start, uintptr_t end) {
  extents_.for_each(start, end, [&](const Extent& extent) {
    for_each_vma(start, end, [&](const Vma& vma) {
      if (!extent.slot.is_mapped_by(vma)) return true;
      // A region keeps the pages that were moved for it, as on a NIC.
      extent.kind == Extent::kMoved ? map_blank(vma) : void(syscall(SYS_madvise, vma.start, vma.bytes(), MADV_REMOVE));
      return true;
    });
  });
}

void* MovedPages::allocate(size_t bytes) {
  const std::optional<Slot> slot =
      bytes <= Arena::kSlotBytes && extents_.size() < kMostExtents ? arena_.take_slot() : std::nullopt;
  void* memory = slot ? arena_.map(*slot, page_ceiling(bytes)) : nullptr;
  if (memory != nullptr) add(Extent::kAllocated, reinterpret_cast<uintptr_t>(memory), page_ceiling(bytes), *slot);
  return memory;
}

void MovedPages::free(uintptr_t start) {
  Extent* extent = extents_.find(
      start, start + 1, [&](const Extent& one) { return one.kind == Extent::kAllocated && one.start == start; });
  if (extent == nullptr) return;
  extent->kind = Extent::kFreed;
  release(extent->start, extent->end);
}

void MovedPages::add(Extent::Kind kind, uintptr_t start, size_t bytes, const Slot& slot) {
  void* place = free_ != nullptr ? std::exchange(free_, free_->next_free)
                                 : static_cast<void*>(storage_.data() + storage_used_++ * sizeof(Extent));
  Extent& extent = *new (place) Extent;
  extent.start = start;
  extent.end = start + bytes;
  extent.kind = kind;
  extent.slot = slot;
  extents_.add(extent);
  moved_ += extent.kind == Extent::kMoved ? 1 : 0;
}

void MovedPages::remove(Extent& extent) {
  arena_.discard(extent.slot);
  moved_ -= extent.kind == Extent::kMoved ? 1 : 0;
  extents_.remove(extent);
  extent.next_free = std::exchange(free_, &extent);
}

}  // namespace roced::lib
