#include "lib/memory/moved_pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <functional>
#include <new>

#include "lib/memory/device_link.h"

namespace roced::lib {
namespace {

using ipc::CopyReason;
using ipc::RegionState;

// In the default mode. Moving and moving back take about twenty times as long as pinning, and looking whether the
// program could tell takes longer with each mapping, descriptor and resident page that it has.
constexpr size_t kLargestMove = 256 << 20, kMostMoves = 256, kMostDescriptors = 512;
constexpr size_t kResidentAllowance = 512 << 20, kResidentPerByte = 64;
constexpr uintptr_t kEnd = UINTPTR_MAX;

size_t most_moves(MemoryMode mode) { return mode == MemoryMode::kAuto ? kMostMoves : ipc::kMaxExtents; }

bool is_moved(const Extent& extent) { return extent.kind == Extent::kMoved; }

bool fits_lock_limit(const Vma& range) {
  const bool locked = syscall(SYS_mlock2, range.start, range.bytes(), MLOCK_ONFAULT) == 0;
  syscall(SYS_munlock, range.start, range.bytes());
  return locked;
}

}  // namespace

CopyReason MovedPages::check_process(const ProcessStatus& status, size_t bytes) const {
  if (mode_ == MemoryMode::kMove) return status.has_pinned_pages ? CopyReason::kPins : CopyReason::kNone;
  if (!status.single_threaded) return CopyReason::kThreads;
  if (status.resident_bytes > kResidentAllowance + kResidentPerByte * bytes) return CopyReason::kLargeProcess;
  return may_have_pins(status, kMostDescriptors) ? CopyReason::kPins : CopyReason::kNone;
}

CopyReason MovedPages::move_in(uintptr_t start, uintptr_t end) {
  if (mode_ == MemoryMode::kCopy) return CopyReason::kAskedFor;
  if (start >= end) return CopyReason::kPartialPage;
  const bool careful = mode_ == MemoryMode::kAuto;
  if (careful && !watched_) return CopyReason::kUnwatched;
  if (careful && end - start > kLargestMove) return CopyReason::kTooLarge;
  if (moved_ >= most_moves(mode_)) return CopyReason::kMappingLimit;
  const auto covers_all = [&](const RegisteredRange& other) { return other.start <= start && other.end >= end; };
  if (regions_.find(start, start + 1, covers_all) != nullptr) return CopyReason::kAlreadyCopied;

  std::optional<ProcessStatus> status;
  CopyReason reason = CopyReason::kNone;
  for_each_vma(start, end, [&](const Vma& vma) {
    if (!vma.plain || vma.protection != (PROT_READ | PROT_WRITE)) return true;
    if (!status) {
      const CopyReason refusal = check_process(status.emplace(read_process_status()), end - start);
      if (refusal != CopyReason::kNone) return reason = refusal, false;
    }
    if (const CopyReason left = move_mapping(vma, *status); left != CopyReason::kNone) reason = left;
    return true;
  });
  return reason;
}

// The daemon's writes to pages that another region copies could be lost in a move, so those stay.
CopyReason MovedPages::move_mapping(const Vma& vma, const ProcessStatus& status) {
  if (overlaps_own_thread(vma.start, vma.end)) return CopyReason::kStack;
  const std::optional<MappingFlags> flags = mode_ == MemoryMode::kAuto ? read_mapping_flags(vma) : MappingFlags{};
  if (!flags) return CopyReason::kAdvice;
  CopyReason reason = CopyReason::kNone;
  for (uintptr_t at = vma.start; at < vma.end;) {
    uintptr_t free_until = vma.end;
    const RegisteredRange* covering = regions_.find(at, vma.end, [&](const RegisteredRange& other) {
      free_until = std::min(free_until, other.start);
      return other.start <= at;
    });
    const CopyReason left =
        covering != nullptr ? CopyReason::kAlreadyCopied : move_stretch(vma.clipped(at, free_until), *flags, status);
    if (left != CopyReason::kNone) reason = left;
    at = covering != nullptr ? covering->end : free_until;
  }
  return reason;
}

CopyReason MovedPages::move_stretch(const Vma& stretch, MappingFlags flags, const ProcessStatus& status) {
  const bool careful = mode_ == MemoryMode::kAuto;
  if (extents_.size() == kMostExtents || moved_ >= most_moves(mode_) || stretch.bytes() > Arena::kSlotBytes)
    return CopyReason::kMappingLimit;
  if (careful && !fits_lock_limit(stretch)) return CopyReason::kLockLimit;
  std::optional<Slot> slot = arena_.take_slot();
  if (!slot) return CopyReason::kMappingLimit;
  slot->flags = flags;
  const size_t bytes = arena_.move_in(stretch, *slot, status);
  if (bytes != 0) add(Extent::kMoved, stretch.start, bytes, *slot);
  if (bytes == stretch.bytes()) return CopyReason::kNone;
  if (bytes == 0) arena_.discard(*slot);
  return status.single_threaded ? CopyReason::kMappingLimit : CopyReason::kThreads;
}

// With threads, one may be asleep on a futex in the pages, and its wake-up would be lost.
bool MovedPages::may_move_out(const ProcessStatus& status) const {
  if (mode_ == MemoryMode::kMove) return !status.has_pinned_pages;
  return status.single_threaded && !may_have_pins(status, SIZE_MAX);
}

bool MovedPages::move_out(const Extent& extent, const ProcessStatus& status, bool mirrored) {
  const Slot slot = extent.slot;
  return VmaFinder() && for_each_place_of(extent, [&](const Vma& place) {
           return (mirrored || !regions_.overlaps(place.start, place.end)) &&
                  !overlaps_own_thread(place.start, place.end) && arena_.move_out(place, slot, status, mirrored);
         });
}

void MovedPages::release(uintptr_t start, uintptr_t end) {
  const bool everywhere = std::exchange(has_leftovers_, false);
  std::optional<ProcessStatus> status;
  bool allowed = false;
  extents_.for_each(everywhere ? 0 : start, everywhere ? kEnd : end, [&](Extent& extent) {
    if (extent.kind == Extent::kAllocated || regions_.overlaps(extent.start, extent.end)) return;
    if (is_moved(extent) && !status) allowed = may_move_out(status.emplace(read_process_status()));
    // What the program has unmapped can go whatever else holds.
    const auto is_unmapped = [&] { return for_each_place_of(extent, [](const Vma& /*place*/) { return false; }); };
    if (!is_moved(extent) || (allowed ? move_out(extent, *status, false) : VmaFinder() && is_unmapped())) {
      remove(extent);
    } else {
      has_leftovers_ = true;
    }
  });
}

void MovedPages::set_phase(RegionState::Phase phase, CopyReason reason) {
  const auto for_each_region = [&](auto visit) {
    extents_.for_each(0, kEnd, [&](const Extent& extent) {
      if (is_moved(extent)) regions_.for_each(extent.start, extent.end, visit);
    });
  };
  for_each_region([&](RegisteredRange& region) {
    if (region.state->phase >= phase) return;
    if (phase == RegionState::kCopied) region.link->add_copied(region);
    region.state->reason = reason;
    region.state->phase = phase;
    region.copied = region.link->wants_synchronising = true;
  });
  for_each_region([](RegisteredRange& region) {
    if (std::exchange(region.link->wants_synchronising, false)) region.link->synchronise();
  });
}

void MovedPages::give_back_all(uintptr_t start, uintptr_t end, CopyReason reason) {
  if (moved_ == 0 || extents_.find(start, end, is_moved) == nullptr) return;
  const ProcessStatus status = read_process_status();
  const auto must_stay = [&](const Extent& extent) {
    return is_moved(extent) && !for_each_place_of(extent, [&](const Vma& place) {
             return !overlaps_own_thread(place.start, place.end) &&
                    regions_.find(place.start, place.end, std::mem_fn(&RegisteredRange::aliases)) == nullptr;
           });
  };
  may_have_strayed_ = true;
  if (!status.single_threaded || !may_move_out(status) || extents_.find(0, kEnd, must_stay) != nullptr) return;

  set_phase(RegionState::kLeaving, reason);
  set_phase(RegionState::kMirrored, reason);
  extents_.for_each(0, kEnd,
                    [&](Extent& extent) { extent.is_left = is_moved(extent) && !move_out(extent, status, true); });
  set_phase(RegionState::kCopied, reason);
  extents_.for_each(0, kEnd, [&](Extent& extent) {
    if (extent.is_left) return regions_.for_each(extent.start, extent.end, [](auto& region) { region.aliases = true; });
    if (is_moved(extent)) remove(extent);
  });
}

void MovedPages::replace_with_zeroes(uintptr_t start, uintptr_t end) {
  extents_.for_each(may_have_strayed_ ? 0 : start, may_have_strayed_ ? kEnd : end, [&](const Extent& extent) {
    const Slot slot = extent.slot;
    const bool moved = is_moved(extent);
    if (!moved && (extent.end <= start || extent.start >= end)) return;
    for_each_vma(start, end, [&](const Vma& vma) {
      if (!slot.is_mapped_by(vma)) return true;
      if (!moved) syscall(SYS_madvise, vma.start, vma.bytes(), MADV_REMOVE);
      if (moved && map_private(vma, slot)) finish_private(vma, slot.flags);
      return true;
    });
  });
}

Extent* MovedPages::moved_extent_of(const Vma& vma) {
  return extents_.find(0, kEnd, [&](const Extent& one) { return is_moved(one) && one.slot.is_mapped_by(vma); });
}

bool MovedPages::has_stranded(uintptr_t start, uintptr_t end) {
  bool found = false;
  for_each_vma(start, may_have_strayed_ ? end : start, [&](const Vma& vma) {
    found = moved_extent_of(vma) != nullptr;
    return !found;
  });
  return found;
}

void MovedPages::blank_growth(uintptr_t start, uintptr_t end) {
  for_each_vma(start, may_have_strayed_ ? end : start, [&](const Vma& vma) {
    Extent* extent = moved_extent_of(vma);
    if (extent == nullptr) return true;
    if (const uint64_t offset = vma.offset - extent->slot.offset; offset >= extent->reach) {
      extent->reach = offset + vma.bytes();
    } else if (map_blank(vma)) {
      finish_private(vma, extent->slot.flags);
    }
    return true;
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
  extent.reach = bytes;
  extents_.add(extent);
  moved_ += is_moved(extent) ? 1 : 0;
}

void MovedPages::remove(Extent& extent) {
  arena_.discard(extent.slot);
  moved_ -= is_moved(extent) ? 1 : 0;
  may_have_strayed_ = may_have_strayed_ && moved_ != 0;
  extents_.remove(extent);
  extent.next_free = std::exchange(free_, &extent);
}

}  // namespace roced::lib
