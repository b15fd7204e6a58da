#include "lib/memory/page_ledger.h"

#include <sys/mman.h>

#include <boost/icl/interval_set.hpp>
#include <span>

#include "ipc/support/mapping.h"

namespace roced::lib {
namespace {

// Half of the default vm.max_map_count; the rest is the program's.
constexpr size_t kMaxMappings = 32768;
constexpr size_t kRecountEvery = 4096;

auto interval(uintptr_t start, uintptr_t end) { return boost::icl::interval<uintptr_t>::right_open(start, end); }

uint64_t slot_of(uint64_t offset) { return offset - offset % Arena::kSlotBytes; }

// Appends pieces in address order. What does not fit in the message is copied.
class PieceWriter {
 public:
  PieceWriter(ipc::Range& range, Claim& claim, uintptr_t start) : range_(range), claim_(claim), at_(start) {
    range_.piece_count = 0;
  }

  void copy_up_to(uintptr_t end) {
    if (end == at_) return;
    claim_.copied.push_back({page_floor(at_), page_ceiling(end)});
    range_.pieces.at(range_.piece_count++) = {end - at_, 0, 0, 0};
    at_ = end;
  }

  void share(const Vma& part, uint64_t extent_bytes) {
    if (range_.piece_count + 3 > range_.pieces.size()) {
      range_.aliased = 1;
      return;
    }
    copy_up_to(part.start);
    const uint64_t slot = slot_of(part.offset);
    range_.pieces.at(range_.piece_count++) = {part.bytes(), slot, extent_bytes, part.offset - slot};
    at_ = part.end;
  }

 private:
  ipc::Range& range_;
  Claim& claim_;
  uintptr_t at_;
};

}  // namespace

PageLedger::PageLedger(MemoryMode mode) : mode_(mode) {
  try {
    arena_.emplace(mode == MemoryMode::kMove);
  } catch (const ipc::Error&) {
    mode_ = MemoryMode::kCopy;
  }
}

bool PageLedger::may_move() const { return mode_ != MemoryMode::kCopy && extents_.size() < ipc::kMaxExtents; }

// Cutting a mapping in the middle makes two more. Counting the real ones is slow, so it is done only when the
// estimate runs out.
bool PageLedger::afford_mappings() {
  if (mappings_estimate_ >= kMaxMappings && refusals_until_recount_-- == 0) {
    mappings_estimate_ = find_vmas(0, UINTPTR_MAX).size();
    refusals_until_recount_ = mappings_estimate_ + kRecountEvery >= kMaxMappings ? kRecountEvery : 0;
  }
  if (mappings_estimate_ >= kMaxMappings) return false;
  mappings_estimate_ += 2;
  return true;
}

Claim PageLedger::claim(uintptr_t start, uintptr_t end, bool on_demand, ipc::Range& range) {
  range.aliased = on_demand ? 1 : 0;
  if (!on_demand && may_move() && page_ceiling(start) < page_floor(end)) {
    for (const Vma& vma : find_vmas(page_ceiling(start), page_floor(end))) {
      if (vma.plain && vma.protection == (PROT_READ | PROT_WRITE)) move_pages(vma);
    }
  }

  Claim claim;
  PieceWriter pieces(range, claim, start);
  if (arena_ && boost::icl::intersects(homes_, interval(start, end))) {
    for (const Vma& vma : find_vmas(page_floor(start), page_ceiling(end))) {
      const auto extent = arena_->is_shared_here(vma) ? extents_.find(slot_of(vma.offset)) : extents_.end();
      if (extent == extents_.end()) continue;
      const uint64_t extent_end = extent->first + extent->second.bytes();
      if (vma.offset >= extent_end) continue;  // the program grew the mapping
      const Vma pages = vma.clipped(vma.start, vma.start + (extent_end - vma.offset));
      claim_shared(pages, claim);
      if (!on_demand) pieces.share(pages.clipped(start, end), extent->second.bytes());
    }
  }
  pieces.copy_up_to(end);
  for (const Claim::Stretch& pages : claim.copied) copied_.add({interval(pages.start, pages.end), 1});
  return claim;
}

void PageLedger::move_pages(const Vma& range) {
  boost::icl::interval_set<uintptr_t> movable(interval(range.start, range.end));
  for (auto [at, last] = copied_.equal_range(interval(range.start, range.end)); at != last; ++at) movable -= at->first;
  // More stretches than this would not fit in the region's description.
  size_t moves_left = ipc::kMaxPieces / 2;
  for (const auto& stretch : movable) {
    const Vma part = range.clipped(stretch.lower(), stretch.upper());
    if (moves_left-- == 0 || !arena_ || !may_move() || part.bytes() > Arena::kSlotBytes || !afford_mappings()) return;
    const std::optional<uint64_t> slot = arena_->take_slot();
    if (!slot) return;
    if (!arena_->move_in(part, *slot)) return arena_->give_back(*slot);
    add_extent(*slot, part.start, part.bytes(), false);
  }
}

void PageLedger::add_extent(uint64_t slot, uintptr_t home, size_t bytes, bool allocated) {
  extents_.emplace(slot, Extent{home, allocated, std::vector<uint32_t>(bytes / page_size())});
  homes_.add({interval(home, home + bytes), 1});
}

void PageLedger::claim_shared(const Vma& vma, Claim& claim) {
  const uint64_t slot = slot_of(vma.offset);
  Extent& extent = extents_.at(slot);
  const size_t first = (vma.offset - slot) / page_size();
  for (uint32_t& count : std::span(extent.claims).subspan(first, vma.bytes() / page_size())) count++;
  claim.shared.push_back({vma.offset, vma.offset + vma.bytes()});
}

std::pair<void*, Claim> PageLedger::allocate(size_t bytes) {
  ipc::require(bytes != 0, EINVAL, "the size is 0");
  const std::optional<uint64_t> slot = arena_ && bytes <= Arena::kSlotBytes ? arena_->take_slot() : std::nullopt;
  if (!slot) throw ipc::Error(ENOMEM, "there is no shared memory for an allocation of this size");
  ipc::Mapping memory = ipc::Mapping::shared(arena_->fd(), page_ceiling(bytes), *slot);
  Vma pages{};
  pages.start = reinterpret_cast<uintptr_t>(memory.data());
  pages.end = pages.start + memory.size();
  pages.offset = *slot;
  add_extent(*slot, pages.start, pages.bytes(), true);
  Claim claim;
  claim_shared(pages, claim);
  return {memory.release(), std::move(claim)};
}

void PageLedger::release(const Claim& claim) {
  for (const Claim::Stretch& pages : claim.copied) copied_.subtract({interval(pages.start, pages.end), 1});
  for (const Claim::Stretch& stretch : claim.shared) release_shared(stretch);
}

void PageLedger::release_shared(Claim::Stretch stretch) {
  const uint64_t slot = slot_of(stretch.start);
  Extent& extent = extents_.at(slot);
  size_t first = (stretch.start - slot) / page_size();
  const size_t end = (stretch.end - slot) / page_size();
  for (uint32_t& count : std::span(extent.claims).subspan(first, end - first)) count--;

  // Neighbours that could not be made private earlier come along.
  const auto unclaimed = [&](size_t page) {
    return page < extent.claims.size() && extent.claims[page] == 0 && extent.shared[page];
  };
  while (unclaimed(first) && unclaimed(first - 1)) first--;
  while (first < end) {
    size_t run_end = first;
    while (unclaimed(run_end)) run_end++;
    if (run_end != first) make_private(slot, extent, first, run_end);
    first = run_end + 1;
  }
  if (extent.shared_pages != 0) return;
  if (extent.slot_reusable && arena_) arena_->give_back(slot);
  homes_.subtract({interval(extent.home, extent.home + extent.bytes()), 1});
  extents_.erase(slot);
}

void PageLedger::make_private(uint64_t slot, Extent& extent, size_t first, size_t end) {
  if (!arena_) return;
  const bool at_end = end == extent.claims.size();
  if (!extent.allocated) {
    const bool splits = first != 0 && !at_end && extent.shared[first - 1] && extent.shared[end];
    if (splits && !afford_mappings()) return;
    for (const Vma& place : places_of(slot, extent, first, end)) {
      const Arena::Restored restored = arena_->move_out(place);
      if (restored == Arena::Restored::kNo) return;
      if (restored == Arena::Restored::kStillOnArena) extent.slot_reusable = false;
    }
  }
  arena_->discard(slot + first * page_size(), (at_end ? Arena::kSlotBytes : end * page_size()) - first * page_size());
  for (size_t page = first; page < end; page++) extent.shared[page] = false;
  extent.shared_pages -= end - first;
}

// The program may have unmapped the pages, moved them, or grown their mapping past the extent's end.
std::vector<Vma> PageLedger::places_of(uint64_t slot, const Extent& extent, size_t first, size_t end) const {
  const uint64_t from = first * page_size(), to = end * page_size();
  const bool at_end = end == extent.claims.size();
  std::vector<Vma> places = find_vmas(extent.home + from, extent.home + to + (at_end ? page_size() : 0));
  std::erase_if(places, [&](const Vma& vma) {
    return !arena_->is_shared_here(vma) || vma.offset != slot + (vma.start - extent.home);
  });
  size_t found = 0;
  for (const Vma& place : places) found += place.bytes();
  if (found == to - from && places.back().end == extent.home + to) return places;
  return arena_->find_places(slot + from, (at_end ? Arena::kSlotBytes : to) - from);
}

}  // namespace roced::lib
