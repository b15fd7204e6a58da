#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace roced::memory {

struct AtomicOperation {
  enum Kind { kCompareSwap, kFetchAdd, kSwap } kind;
  uint64_t operand, compare;
};

// The bytes behind a region, addressed by offset. It checks nothing: callers come with a grant from the key table.
// An access fails only on the copied path, when the client has unmapped the memory or exited.
class Backing {
 public:
  void reserve(size_t segments) { segments_.reserve(segments); }
  void clear();
  // Memory that the daemon has mapped.
  void append_mapped(uint8_t* host, uint64_t length);
  // Memory reached through a descriptor for the client's address space.
  void append_copied(int memory_fd, uint64_t address, uint64_t length);
  // Part of another backing, which must outlive its use here.
  void append_part(const Backing& whole, uint64_t offset, uint64_t length);

  uint64_t length() const { return segments_.empty() ? 0 : segments_.back().end; }
  uint64_t mapped_bytes() const;

  bool read(uint64_t offset, uint8_t* out, size_t length) const {
    const uint8_t* host = mapped_at(offset, length);
    if (host == nullptr) return read_segments(offset, out, length);
    std::memcpy(out, host, length);
    return true;
  }

  bool write(uint64_t offset, const uint8_t* in, size_t length) const {
    uint8_t* host = mapped_at(offset, length);
    if (host == nullptr) return write_segments(offset, in, length);
    std::memcpy(host, in, length);
    return true;
  }

  // A write whose final byte becomes visible after all the others, for programs that spin on it. length > 0.
  bool write_last_byte_last(uint64_t offset, const uint8_t* in, size_t length) const {
    if (!write(offset, in, length - 1)) return false;
    uint8_t* host = mapped_at(offset + length - 1, 1);
    if (host == nullptr) return write_byte_after_others(offset + length - 1, in[length - 1]);
    std::atomic_ref(*host).store(in[length - 1], std::memory_order_release);
    return true;
  }

  // Changes eight bytes, atomically with respect to every worker, and returns their value before.
  std::optional<uint64_t> apply(uint64_t offset, const AtomicOperation& operation) const;

 private:
  struct Segment {
    uint64_t start, end;  // offsets in this backing
    uint8_t* host;        // if mapped
    const Backing* whole;
    uint64_t position;  // the offset in `whole`, or else the client's address
    int memory_fd;
  };

  // The daemon's address for a range that lies wholly in the longest mapped segment, or null.
  uint8_t* mapped_at(uint64_t offset, uint64_t length) const {
    return offset >= main_.start && offset + length <= main_.end ? main_.host + (offset - main_.start) : nullptr;
  }

  void append(Segment segment, uint64_t length);
  const Segment& segment_at(uint64_t offset) const;
  template <class Move>
  bool for_each_part(uint64_t offset, size_t length, Move move) const;
  bool read_segments(uint64_t offset, uint8_t* out, size_t length) const;
  bool write_segments(uint64_t offset, const uint8_t* in, size_t length) const;
  bool write_byte_after_others(uint64_t offset, uint8_t byte) const;

  Segment main_{};
  std::vector<Segment> segments_;
};

}  // namespace roced::memory
