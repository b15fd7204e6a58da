#include "lib/memory/page_ledger.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include <boost/container/static_vector.hpp>
#include <mutex>

#include "ipc/support/uncancellable.h"
#include "lib/memory/blocked_signals.h"
#include "lib/memory/engine/copy_engine.h"
#include "lib/memory/fork_snapshot.h"
#include "lib/system/diagnostics.h"

namespace roced::lib {
namespace {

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

void mark_detached(EngineRegion& region, uintptr_t start, uintptr_t end) {
  const uint64_t last = region.page_of(std::min(end, region.address + region.length) - 1);
  for (uint64_t page = region.page_of(std::max(start, region.address)); page <= last; page++)
    region.detached[page / 64].fetch_or(1ULL << page % 64, std::memory_order_relaxed);
  region.has_detached = true;
}

// Where System V's segment at that address ends.
uintptr_t end_of_segment(uintptr_t start) {
  std::optional<Vma> last;
  for_each_vma(start, UINTPTR_MAX, [&](const Vma& vma) {
    const bool goes_on = vma.shared && vma.offset == vma.start - start && (!last || vma.inode == last->inode);
    if (goes_on) last = vma;
    return goes_on;
  });
  return last ? last->end : start;
}

}  // namespace

// It is no pthread mutex, for the reason that BlockedSignals gives.
class PageLedger::Lock {
 public:
  explicit Lock(PageLedger& ledger) : ledger_(ledger) {
    if (uint32_t unlocked = 0; !ledger_.locked_.compare_exchange_strong(unlocked, 1)) {
      while (ledger_.locked_.exchange(kAwaited) != 0)
        raw_call(SYS_futex, &ledger_.locked_, FUTEX_WAIT_PRIVATE, kAwaited);
    }
    ledger_.owner_ = pthread_self();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    ledger_.owner_ = pthread_t{};
    if (ledger_.locked_.exchange(0) == kAwaited) raw_call(SYS_futex, &ledger_.locked_, FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  static constexpr uint32_t kAwaited = 2;

  const ipc::Uncancellable whole_;
  const BlockedSignals blocked_;
  PageLedger& ledger_;
};

// The engines that must see a change before the program's call goes ahead. They are waited for without the lock: one
// may be in a page fault that another thread serves, and that thread may unmap something too.
class PageLedger::Engines {
 public:
  Engines() = default;
  Engines(const Engines&) = delete;
  Engines& operator=(const Engines&) = delete;
  ~Engines() {
    for (CopyEngine* engine : engines_) {
      engine->synchronise();
      engine->visitors--;
    }
  }

  void add(CopyEngine* engine) {
    if (engine == nullptr || std::ranges::find(engines_, engine) != engines_.end()) return;
    if (engines_.size() == engines_.capacity()) return engine->synchronise();
    engine->visitors++;
    engines_.push_back(engine);
  }

 private:
  boost::container::static_vector<CopyEngine*, 16> engines_;
};

PageLedger* PageLedger::find() {
  const std::atomic<PageLedger*>* place = current.load(std::memory_order_acquire);
  return place != nullptr ? place->load(std::memory_order_acquire) : nullptr;
}

PageLedger& PageLedger::get() {
  if (PageLedger* ledger = find()) return *ledger;
  const MemoryMode mode = mode_from_environment();
  if (!roced_watch_memory(on_change))
    tell_user("this system forbids changes to libc's code, so deregister memory before you free it");
  const BlockedSignals blocked;
  const std::lock_guard lock(no_fork);
  if (current == nullptr) {
    uint8_t* page = ipc::Mapping::anonymous(page_size()).release();
    madvise(page, page_size(), MADV_WIPEONFORK);
    current = new (page) std::atomic<PageLedger*>(nullptr);
  }
  // Outside the heap, which may be among the pages that are moved.
  if (find() == nullptr) *current = new (ipc::Mapping::anonymous(sizeof(PageLedger)).release()) PageLedger(mode);
  return *find();
}

void PageLedger::add(RegisteredRange& region) {
  const bool moving = mode_ == MemoryMode::kMove && !region.on_demand;
  const BlockedSignals blocked;
  const std::unique_lock fork_lock = moving ? std::unique_lock(no_fork) : std::unique_lock<std::mutex>();
  const Lock lock(*this);
  if (moving)
    moved_.move_in(page_ceiling(region.memory.address), page_floor(region.memory.address + region.memory.length));
  regions_.add(region);
}

void PageLedger::remove(RegisteredRange& region) {
  const Lock lock(*this);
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
  const BlockedSignals blocked;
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
  Engines engines;
  const Lock lock(*ledger);
  return ledger->apply(change, start, end, engines);
}

bool PageLedger::apply(MemoryChange change, uintptr_t start, uintptr_t end, Engines& engines) {
  using enum MemoryChange;
  if (change == kUnmapSegment && regions_.size() != 0) end = end_of_segment(start);
  if (change == kDiscard) moved_.discard(start, end);
  if (start >= end || !regions_.overlaps(start, end)) return false;
  if (change == kUnmap || change == kUnmapSegment) detach(start, end, engines);
  if (change != kDiscard) return true;
  for_each_vma(start, end, [&](const Vma& vma) {
    if (!vma.shared) detach(vma.start, vma.end, engines);
    return true;
  });
  return true;
}

void PageLedger::detach(uintptr_t start, uintptr_t end, Engines& engines) {
  regions_.for_each(start, end, [&](RegisteredRange& region) {
    if (region.on_demand) return;
    mark_detached(region.memory, start, end);
    engines.add(region.engine);
  });
}

void PageLedger::before_fork() {
  no_fork.lock();
  if ((forking = find()) == nullptr) return;
  const Lock lock(*forking);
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
