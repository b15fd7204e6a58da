#include "lib/memory/page_ledger.h"

#include <sys/mman.h>

#include "ipc/support/uncancellable.h"
#include "lib/memory/device_link.h"
#include "lib/memory/fork_snapshot.h"

namespace roced::lib {
namespace {

using ipc::CopyReason;
using ipc::RegionState;

// Nothing here has a destructor that runs at exit, when other threads may still be using verbs.
std::mutex no_fork;  // held while pages enter the arena, and across a fork; the hooks never take it
std::atomic<std::atomic<PageLedger*>*> current = nullptr;  // points into a page that any fork wipes
ForkSnapshot snapshot;
PageLedger* forking = nullptr;

MemoryMode mode_from_environment() {
  const char* value = secure_getenv("ROCED_MEMORY");
  const std::string_view mode = value != nullptr ? value : "";
  if (mode.empty() || mode == "auto") return MemoryMode::kAuto;
  if (mode == "copy") return MemoryMode::kCopy;
  if (mode == "move") return MemoryMode::kMove;
  throw ipc::Error(EINVAL, "ROCED_MEMORY is '" + std::string(mode) + "', but must be auto, copy or move");
}

void mark_detached(RegisteredRange& region, uintptr_t start, uintptr_t end) {
  constexpr uint64_t kPage = RegionState::kPageBytes;
  const uint64_t first = region.address / kPage;
  const uint64_t last = (std::min(end, region.address + region.length) - 1) / kPage;
  for (uint64_t page = std::max(start / kPage, first); page <= last; page++)
    region.state->detached_word(page - first).fetch_or(1ULL << (page - first) % 64, std::memory_order_relaxed);
}

}  // namespace

class PageLedger::Lock {
 public:
  explicit Lock(PageLedger& ledger) : ledger_(ledger), lock_(ledger.mutex_) { ledger_.owner_ = pthread_self(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { ledger_.owner_ = pthread_t{}; }

 private:
  const ipc::Uncancellable whole_;
  PageLedger& ledger_;
  const std::lock_guard<std::mutex> lock_;
};

PageLedger* PageLedger::find() {
  const std::atomic<PageLedger*>* place = current.load(std::memory_order_acquire);
  return place != nullptr ? place->load(std::memory_order_acquire) : nullptr;
}

PageLedger& PageLedger::get() {
  if (PageLedger* ledger = find()) return *ledger;
  const MemoryMode mode = mode_from_environment();
  const bool watched = roced_watch_memory(on_change);
  const std::lock_guard lock(no_fork);
  if (current == nullptr) {
    uint8_t* page = ipc::Mapping::anonymous(page_size()).release();
    madvise(page, page_size(), MADV_WIPEONFORK);
    current = new (page) std::atomic<PageLedger*>(nullptr);
  }
  // Outside the heap, which may be among the pages that are moved.
  if (find() == nullptr)
    *current = new (ipc::Mapping::anonymous(sizeof(PageLedger)).release()) PageLedger(mode, watched);
  return *find();
}

CopyReason PageLedger::add(RegisteredRange& region) {
  const std::lock_guard fork_lock(no_fork);
  const Lock lock(*this);
  CopyReason reason = CopyReason::kOnDemand;
  if (region.on_demand) {
    moved_.give_back_all(region.start, region.end, CopyReason::kAlreadyCopied);
    region.aliases = true;
  } else {
    reason = moved_.move_in(page_ceiling(region.address), page_floor(region.address + region.length));
  }
  regions_.add(region);
  return reason;
}

void PageLedger::note_alias(RegisteredRange& region, CopyReason reason) {
  const Lock lock(*this);
  moved_.give_back_all(region.start, region.end, reason);
  region.aliases = true;
}

void PageLedger::activate(RegisteredRange& region, RegionState* state, bool may_be_staged) {
  const Lock lock(*this);
  if (state == nullptr) return;
  region.state = state;
  region.may_be_staged = may_be_staged;
  if ((region.early.flags & RegionState::kHasDetachedPages) != 0) mark_detached(region, region.start, region.end);
  // Most regions have nothing to say, and then their state takes no memory.
  if (region.early.flags != 0) state->flags = region.early.flags.load();
  if (region.early.phase != RegionState::kMapped) {
    state->reason = region.early.reason.load();
    state->phase = region.early.phase.load();
    region.copied = true;
  }
  if (region.copied) region.link->add_copied(region);
}

void PageLedger::stop_staging(RegisteredRange& region) {
  const Lock lock(*this);
  region.may_be_staged = false;
  region.link->remove_source(region);
}

void PageLedger::remove(RegisteredRange& region) {
  const Lock lock(*this);
  region.link->remove_source(region);
  regions_.remove(region);
  moved_.release(region.start, region.end);
}

std::optional<PageLedger::Found> PageLedger::find_extent(const Vma& vma) {
  const Lock lock(*this);
  RangeIndex<Extent>& extents = moved_.extents();
  const Extent* extent = extents.find(vma.start, vma.end, [&](const Extent& one) { return one.is_at_home(vma); });
  const int fd = extent != nullptr ? moved_.arena().fd_of(extent->slot) : -1;
  if (extent == nullptr) extent = extents.find(0, UINTPTR_MAX, [&](auto& one) { return one.slot.is_mapped_by(vma); });
  if (extent == nullptr) return std::nullopt;
  return Found{extent->kind, extent->start, extent->end, extent->slot.offset, fd};
}

void* PageLedger::allocate(size_t bytes) {
  const std::lock_guard fork_lock(no_fork);
  const Lock lock(*this);
  return moved_.allocate(bytes);
}

void PageLedger::free(void* address) {
  const Lock lock(*this);
  moved_.free(reinterpret_cast<uintptr_t>(address));
}

bool PageLedger::on_change(MemoryChange change, uintptr_t start, uintptr_t end) {
  PageLedger* ledger = find();
  // The ledger's own calls come here too.
  if (ledger == nullptr || ledger->owner_.load(std::memory_order_relaxed) == pthread_self()) return false;
  const Lock lock(*ledger);
  return ledger->apply(change, start, end);
}

bool PageLedger::apply(MemoryChange change, uintptr_t start, uintptr_t end) {
  using enum MemoryChange;
  // Another thread may have grown the heap again, and registered that.
  if (change == kHeapShrank) start = std::max(start, page_ceiling(reinterpret_cast<uintptr_t>(sbrk(0))));
  if (change == kUnmapSegment && regions_.size() != 0) {
    std::optional<Vma> last;
    for_each_vma(start, UINTPTR_MAX, [&](const Vma& vma) {
      const bool goes_on = vma.shared && vma.offset == vma.start - start && (!last || vma.inode == last->inode);
      if (goes_on) last = vma;
      return goes_on;
    });
    end = last ? last->end : start;
  }
  if (start >= end) return false;
  const bool registered = regions_.overlaps(start, end);
  const bool careful = moved_.mode() == MemoryMode::kAuto;
  switch (change) {
    case kNone: break;
    case kUnmap:
    case kUnmapSegment:
    case kHeapShrank: mark(start, end, RegionState::kHasDetachedPages); break;
    case kGrew: moved_.blank_growth(start, end); break;
    case kProtect: mark(start, end, RegionState::kNoLibraryCopies); break;
    case kDiscard:
      moved_.give_back_all(start, end, CopyReason::kAdvice);
      moved_.replace_with_zeroes(start, end);
      for_each_vma(start, registered ? end : start, [&](const Vma& vma) {
        if (!vma.shared) mark(vma.start, vma.end, RegionState::kHasDetachedPages);
        return true;
      });
      break;
    case kAdvise: moved_.give_back_all(start, end, CopyReason::kAdvice); break;
    case kForkAdvice: return careful && moved_.has_stranded(start, end);
    case kPin: moved_.give_back_all(start, end, CopyReason::kPins); break;
    case kStartThread:
    case kFork:
      if (careful) moved_.give_back_all(start, end, change == kFork ? CopyReason::kForked : CopyReason::kThreads);
  }
  return registered;
}

void PageLedger::mark(uintptr_t start, uintptr_t end, uint32_t flag) {
  regions_.for_each(start, end, [&](RegisteredRange& region) {
    if (region.on_demand) return;
    const bool active = region.state != &region.early, detaching = flag == RegionState::kHasDetachedPages;
    if (active && detaching) mark_detached(region, start, end);
    const bool known = (region.state->flags.fetch_or(flag) & flag) != 0 && !detaching;
    region.link->wants_synchronising |= active && region.copied && !known;
  });
  regions_.for_each(start, end, [](RegisteredRange& region) {
    if (std::exchange(region.link->wants_synchronising, false)) region.link->synchronise();
  });
}

void PageLedger::before_fork() {
  no_fork.lock();
  if ((forking = find()) == nullptr) return;
  const Lock lock(*forking);
  forking->apply(MemoryChange::kFork, 0, UINTPTR_MAX);
  snapshot.take(forking->moved_);
}

void PageLedger::after_fork(bool in_child) {
  if (forking != nullptr && in_child) {
    *current = nullptr;
    snapshot.finish_in_child();
    forking->moved_.arena().abandon();
  } else if (forking != nullptr) {
    const Lock lock(*forking);
    snapshot.finish_in_parent();
  }
  no_fork.unlock();
}

// Registered at load, so that the snapshot is taken after the program's own handlers, and adopted before them.
void PageLedger::watch_forks() {
  pthread_atfork(
      before_fork, [] { after_fork(false); }, [] { after_fork(true); });
}

}  // namespace roced::lib
