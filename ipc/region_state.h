// What a client tells the workers about a region's pages after registering them. The client changes this, and then
// waits for a Doorbell barrier. A client that writes nonsense here harms only its own memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace roced::ipc {

// Why some of a region is copied. observe/key_reports.cpp has a sentence for each.
enum class CopyReason : uint32_t {
  kNone,
  kAskedFor,
  kOnDemand,
  kPartialPage,
  kNotAnonymous,
  kNoDescriptor,
  kStack,
  kThreads,
  kForked,
  kAdvice,
  kPins,
  kUnwatched,
  kTooLarge,
  kLargeProcess,
  kLockLimit,
  kAlreadyCopied,
  kMappingLimit,
  kCount,
};

struct RegionState {
  // How a worker reaches pages that the library has moved. The library takes a live region through these in order, to
  // give the program its private pages back without holding up the peer.
  enum Phase : uint32_t {
    kMapped,
    kLeaving,   // through the mapping, but atomics take a lock
    kMirrored,  // read through the mapping; written there and then at the program's address
    kCopied,    // at the program's address alone
  };
  enum Flag : uint32_t {
    kHasDetachedPages = 1,
    kNoLibraryCopies = 2,  // the library may fault if it touches these pages
  };
  static constexpr uint64_t kPageBytes = 4096;  // of the bitmap, whatever the system's

  static constexpr size_t bytes_for(uint64_t length) {
    return sizeof(RegionState) + (length / kPageBytes / 64 + 2) * 8;
  }

  // A bit for each page, from the one that the region starts in. It is set once the program has unmapped or discarded
  // that page, so that its address is no longer the region's.
  std::atomic<uint64_t>& detached_word(uint64_t page) {
    return reinterpret_cast<std::atomic<uint64_t>*>(this + 1)[page / 64];
  }
  bool is_detached(uint64_t page) {
    return (detached_word(page).load(std::memory_order_acquire) >> page % 64 & 1) != 0;
  }

  alignas(8) std::atomic<uint32_t> phase;
  std::atomic<uint32_t> flags;
  std::atomic<CopyReason> reason;  // for a phase other than kMapped
};

}  // namespace roced::ipc
