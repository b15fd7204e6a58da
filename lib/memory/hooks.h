// The library stands in front of the libc calls that change what an address means, or that could show a program that
// its pages have been moved. hooks.cpp is built into libibverbs and into the library that `roce run` preloads, since
// only a library that comes before libc is called; the first copy in the search order is the one that reports.
#pragma once

#include <cstdint>

namespace roced::lib {

// What the program is about to do. All but the last three come with a range of addresses.
enum class MemoryChange {
  kNone,  // only asks whether the range is in a region
  kUnmap,
  kUnmapSegment,  // the System V segment at the range's start
  kHeapShrank,    // reported just afterwards, since glibc's allocator gives no warning
  kGrew,          // what mremap has just added to a mapping
  kDiscard,       // private pages go; shared ones stay
  kProtect,       // so that it can no longer be both read and written
  kAdvise,        // anything else that treats private and shared pages differently
  kForkAdvice,    // follows kAdvise, and asks whether moved pages are left, on which that advice cannot work
  kPin,           // or watch: io_uring, userfaultfd, asynchronous I/O
  kStartThread,
  kFork,
};

// It may be called inside an allocator, so it must not allocate. Returns whether the range is in any region, or the
// answer to kForkAdvice.
using MemoryWatcher = bool (*)(MemoryChange change, uintptr_t start, uintptr_t end);

}  // namespace roced::lib

// Returns whether the program's calls come to the copy of the hooks that this call came to.
extern "C" __attribute__((visibility("default"))) bool roced_watch_memory(roced::lib::MemoryWatcher watcher);
