// The library hears of the calls that change what an address means. hooks.cpp is built into libibverbs and into the
// library that `roce run` preloads, since only a library that comes before libc is called; the first copy in the search
// order is the one that reports.
#pragma once

#include <cstdint>

namespace roced::lib {

// What the program is about to do to a range of addresses.
enum class MemoryChange {
  kNone,  // only asks whether the range is in a region
  kUnmap,
  kUnmapSegment,  // the System V segment at the range's start
  kDiscard,       // private pages go; shared ones stay
};

// It may be called inside an allocator, so it must not allocate. Returns whether the range is in any region.
using MemoryWatcher = bool (*)(MemoryChange change, uintptr_t start, uintptr_t end);

}  // namespace roced::lib

// Returns false if the calls that glibc makes itself cannot be heard.
extern "C" __attribute__((visibility("default"))) bool roced_watch_memory(roced::lib::MemoryWatcher watcher);
