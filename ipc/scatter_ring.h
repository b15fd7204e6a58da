// Small received messages on their way to memory that the daemon has not mapped. The library places them when the
// program polls, which costs a memcpy where a worker would need a system call. A context has one ring for each worker.
#pragma once

#include "ipc/rings.h"

namespace roced::ipc {

// Positions count bytes, and never wrap back. One worker appends. Entries are placed, in order, by whoever holds
// `placing`: the library, or any worker that is about to reach the client's memory.
struct ScatterRing {
  static constexpr uint32_t kBytes = 256 << 10;
  static constexpr uint32_t kLargestEntry = 4096;

  // Followed by its bytes.
  struct Entry {
    uint64_t address;
    uint64_t bytes;
  };

  static constexpr uint32_t room_for(uint32_t bytes) { return round_up(sizeof(Entry) + bytes, 64); }
  // An entry that starts near the end runs on into the slack.
  Entry& at(uint32_t position) { return *reinterpret_cast<Entry*>(&entries[position % kBytes / 64 * 64]); }
  bool is_empty() const { return placed.load(std::memory_order_acquire) == appended.load(std::memory_order_acquire); }
  bool try_lock() { return placing.exchange(1, std::memory_order_acquire) == 0; }
  void unlock() { placing.store(0, std::memory_order_release); }

  alignas(kIsolated) std::atomic<uint32_t> appended;
  alignas(kIsolated) std::atomic<uint32_t> placed;
  std::atomic<uint32_t> placing;
  alignas(kIsolated) std::array<uint8_t, kBytes + kLargestEntry + kIsolated> entries;
};

}  // namespace roced::ipc
