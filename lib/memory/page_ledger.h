#pragma once

#include <pthread.h>

#include <mutex>

#include "lib/memory/hooks.h"
#include "lib/memory/moved_pages.h"

namespace roced::lib {

// Every region of this process, by address, kept true as the program changes its mappings. Thread-safe.
//
// The hooks call it from inside allocators, with their locks held. So nothing allocates under its own lock, and that is
// not held across a fork. A forked child starts with no ledger, whether or not it runs fork handlers.
class PageLedger {
 public:
  // Makes it if there is none. Throws ipc::Error.
  static PageLedger& get();
  // Null if this process has none, as a child does not have its parent's.
  static PageLedger* find();

  // Whether the library sees the program's calls to libc.
  bool is_watched() const { return watched_; }

  // Enters a region, first moving what may be moved of it. Returns why any private pages were left.
  ipc::CopyReason add(RegisteredRange& region);
  // The daemon will reach some of the region by address, and those pages may have been moved for another.
  void note_alias(RegisteredRange& region, ipc::CopyReason reason);
  // The daemon has made the region. `state` is null for one that is on demand.
  void activate(RegisteredRange& region, ipc::RegionState* state, bool may_be_staged);
  void stop_staging(RegisteredRange& region);
  // The daemon must have finished with it.
  void remove(RegisteredRange& region);

  struct Found {
    Extent::Kind kind;
    uintptr_t start, end;
    uint64_t offset;
    int fd;  // or -1
  };
  // The extent that a mapping is of, if any. Its descriptor is -1 unless the mapping is where the extent was made.
  std::optional<Found> find_extent(const Vma& vma);

  void* allocate(size_t bytes);
  // Call it before unmapping.
  void free(void* address);

 private:
  class Lock;

  PageLedger(MemoryMode mode, bool watched) : watched_(watched), moved_(mode, watched, regions_) {}

  static bool on_change(MemoryChange change, uintptr_t start, uintptr_t end);
  static void before_fork();
  static void after_fork(bool in_child);
  static void watch_forks() __attribute__((constructor));
  bool apply(MemoryChange change, uintptr_t start, uintptr_t end);
  void mark(uintptr_t start, uintptr_t end, uint32_t flag);

  const bool watched_;
  std::mutex mutex_;
  std::atomic<pthread_t> owner_{};
  RangeIndex<RegisteredRange> regions_;
  MovedPages moved_;
};

}  // namespace roced::lib
