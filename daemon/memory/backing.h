#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "daemon/memory/copy.h"
#include "daemon/memory/file_mapping.h"

namespace roced::transport {
class CopyEngine;
}

namespace roced::memory {

// Where a region's bytes are, by offset. It checks no key: callers come with a grant from the key table.
class Backing {
 public:
  // A stretch that is reached in one way: at `host`, or by `engine`. With neither, it reads as zeros and takes any
  // write.
  struct Part {
    uint8_t* host;
    transport::CopyEngine* engine;
    uint64_t address;  // in the program
    uint32_t region;   // the engine's number for it
    uint32_t bytes;
  };

  struct Segment {
    uint64_t start = 0, end = 0;  // offsets in this backing
    uint8_t* host = nullptr;
    const FileMapping* file = nullptr;
    const Backing* whole = nullptr;
    transport::CopyEngine* engine = nullptr;
    uint64_t position = 0;  // the offset in `whole`, or else the program's address
    uint32_t region = 0;
  };

  const std::vector<Segment>& segments() const { return segments_; }
  void reserve(size_t segments) { segments_.reserve(segments); }
  void clear();
  // Memory that the daemon has mapped. `file` is needed if the client can take the pages away.
  void append_mapped(uint8_t* host, uint64_t length, const FileMapping* file = nullptr);
  void append_copied(transport::CopyEngine& engine, uint32_t region, uint64_t address, uint64_t length);
  void append_null(uint64_t length);
  // Part of another backing, which must outlive its use here.
  void append_part(const Backing& whole, uint64_t offset, uint64_t length);

  uint64_t length() const { return segments_.empty() ? 0 : segments_.back().end; }
  uint64_t mapped_bytes() const;

  // The daemon's address for a range that lies wholly in one mapped segment, or null. After using it, ask is_intact.
  uint8_t* mapped_at(uint64_t offset, uint64_t length) const {
    if (offset >= main_.start && offset + length <= main_.end) [[likely]] {
      return main_.host + (offset - main_.start);
    }
    return segments_.size() > 1 ? mapped_elsewhere(offset, length) : nullptr;
  }
  // False if what was read or written through a mapping may not have reached the client's pages.
  bool is_intact() const { return !FileMapping::any_broken() || !has_broken_file(); }
  // The longest part that starts at `offset`, up to `most` bytes.
  Part part_at(uint64_t offset, uint32_t most) const {
    const Segment& segment = segment_at(offset);
    const uint64_t at = offset - segment.start;
    const auto bytes = static_cast<uint32_t>(std::min<uint64_t>(most, segment.end - offset));
    if (segment.whole != nullptr) return segment.whole->part_at(segment.position + at, bytes);
    return {segment.host != nullptr ? segment.host + at : nullptr, segment.engine, segment.position + at,
            segment.region, bytes};
  }
  // How far into an aligned word of memory that byte lies.
  size_t offset_in_word(uint64_t offset) const {
    const Part part = part_at(offset, 1);
    return (part.host != nullptr ? reinterpret_cast<uintptr_t>(part.host) : part.address) % kWordBytes;
  }

 private:
  void append(Segment segment, uint64_t length);
  const Segment& segment_at(uint64_t offset) const {
    return segments_.size() == 1 ? segments_.front() : *std::ranges::upper_bound(segments_, offset, {}, &Segment::end);
  }
  uint8_t* mapped_elsewhere(uint64_t offset, uint64_t length) const;
  bool has_broken_file() const;

  // The longest segment that is mapped.
  struct {
    uint64_t start = 0, end = 0;
    uint8_t* host = nullptr;
  } main_;
  std::vector<Segment> segments_;
};

}  // namespace roced::memory
