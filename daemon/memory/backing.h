#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "daemon/memory/copy.h"
#include "daemon/memory/process_memory.h"

namespace roced::memory {

struct AtomicOperation {
  enum Kind { kCompareSwap, kFetchAdd, kSwap } kind;
  uint64_t operand, compare;

  // Returns the value before.
  uint64_t change(uint64_t& target) const {
    const std::atomic_ref word(target);
    if (kind == kFetchAdd) return word.fetch_add(operand);
    if (kind == kSwap) return word.exchange(operand);
    uint64_t before = compare;
    word.compare_exchange_strong(before, operand);
    return before;
  }
};

// Atomics on the copied path take a lock, and those on mapped memory need none, unless some word can be reached both
// ways. While one of these exists, they take the lock too. Let a ticket pass between making one and such a region.
class Aliasing {
 public:
  Aliasing() { count++; }
  Aliasing(const Aliasing&) = delete;
  Aliasing& operator=(const Aliasing&) = delete;
  ~Aliasing() { count--; }

  static bool exists() { return count.load(std::memory_order_acquire) != 0; }

 private:
  static inline std::atomic<uint32_t> count = 0;
};

// The bytes behind a region, addressed by offset. It checks nothing: callers come with a grant from the key table.
// An access fails only on the copied path, when the client has unmapped the memory or exited.
class Backing {
 public:
  void reserve(size_t segments) { segments_.reserve(segments); }
  void clear();
  // Memory that the daemon has mapped.
  void append_mapped(uint8_t* host, uint64_t length);
  // Memory reached by system calls.
  void append_copied(const ProcessMemory& process, uint64_t address, uint64_t length);
  // Part of another backing, which must outlive its use here.
  void append_part(const Backing& whole, uint64_t offset, uint64_t length);

  uint64_t length() const { return segments_.empty() ? 0 : segments_.back().end; }
  uint64_t mapped_bytes() const;

  // The daemon's address for a range that lies wholly in the longest mapped segment, or null.
  uint8_t* mapped_at(uint64_t offset, uint64_t length) const {
    return offset >= main_.start && offset + length <= main_.end ? main_.host + (offset - main_.start) : nullptr;
  }

  bool read(uint64_t offset, uint8_t* out, size_t length) const {
    const uint8_t* host = mapped_at(offset, length);
    if (host == nullptr) return read_segments(offset, out, length);
    copy(out, host, length);
    return true;
  }

  bool write(uint64_t offset, const uint8_t* in, size_t length) const {
    uint8_t* host = mapped_at(offset, length);
    if (host == nullptr) return write_segments(offset, in, length);
    copy(host, in, length);
    return true;
  }

  // The byte becomes visible after all that were written before it.
  bool write_byte_last(uint64_t offset, uint8_t byte) const {
    uint8_t* host = mapped_at(offset, 1);
    if (host == nullptr) return write_byte_after_others(offset, byte);
    std::atomic_ref(*host).store(byte, std::memory_order_release);
    return true;
  }

  // Changes eight bytes, atomically with respect to every worker, and returns their value before.
  std::optional<uint64_t> apply(uint64_t offset, const AtomicOperation& operation) const {
    uint8_t* host = mapped_at(offset, sizeof(uint64_t));
    if (host == nullptr || reinterpret_cast<uintptr_t>(host) % sizeof(uint64_t) != 0 || Aliasing::exists())
      return apply_in_segments(offset, operation);
    return operation.change(*reinterpret_cast<uint64_t*>(host));
  }

 private:
  struct Segment {
    uint64_t start, end;  // offsets in this backing
    uint8_t* host;        // if mapped
    const Backing* whole;
    uint64_t position;  // the offset in `whole`, or else the client's address
    ProcessMemory process{};
  };

  void append(Segment segment, uint64_t length);
  const Segment& segment_at(uint64_t offset) const;
  template <class Move>
  bool for_each_part(uint64_t offset, size_t length, Move move) const;
  bool read_segments(uint64_t offset, uint8_t* out, size_t length) const;
  bool write_segments(uint64_t offset, const uint8_t* in, size_t length) const;
  bool write_byte_after_others(uint64_t offset, uint8_t byte) const;
  [[gnu::noinline]] std::optional<uint64_t> apply_in_segments(uint64_t offset, const AtomicOperation& operation) const;

  Segment main_{};
  std::vector<Segment> segments_;
};

}  // namespace roced::memory
