#pragma once

#include <pthread.h>

#include "lib/memory/hooks.h"
#include "lib/memory/moved_pages.h"

namespace roced::lib {

// ROCED_MEMORY.
enum class MemoryMode { kAuto, kCopy, kMove };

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

  MemoryMode mode() const { return mode_; }

  // Enters a region, first moving its pages if the mode says so.
  void add(RegisteredRange& region);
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
  class Engines;

  explicit PageLedger(MemoryMode mode) : mode_(mode) {}

  static bool on_change(MemoryChange change, uintptr_t start, uintptr_t end);
  static void before_fork();
  static void after_fork(bool in_child);
  static void watch_forks() __attribute__((constructor));
  bool apply(MemoryChange change, uintptr_t start, uintptr_t end, Engines& engines);
  void detach(uintptr_t start, uintptr_t end, Engines& engines);

  const MemoryMode mode_;
  std::atomic<uint32_t> locked_ = 0;  // a futex
  std::atomic<pthread_t> owner_{};
  RangeIndex<RegisteredRange> regions_;
  MovedPages moved_{regions_};
};

}  // namespace roced::lib
