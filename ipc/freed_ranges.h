#pragma once

#include <array>
#include <cstdint>

namespace roced::ipc {

// Whole pages of a context's ring file that the daemon has freed. The client must zero them, and empty this, before its
// next request. The daemon does not punch the holes itself: that takes the file's lock, which a client can hold for
// ever by a write from memory that never faults in.
struct FreedRanges {
  struct Range {
    uint64_t start, bytes;
  };

  // A client that lets it fill up gets rings with old contents, which harms only itself.
  void add(Range range) {
    const uint32_t index = *static_cast<volatile uint32_t*>(&count);
    if (index >= ranges.size()) return;
    ranges[index] = range;
    count = index + 1;
  }

  uint32_t count;
  std::array<Range, 8> ranges;  // one request frees at most two blocks
};

}  // namespace roced::ipc
