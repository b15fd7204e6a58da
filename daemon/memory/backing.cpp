#include "daemon/memory/backing.h"

#include <algorithm>
#include <utility>

namespace roced::memory {

void Backing::clear() {
  segments_.clear();
  main_ = {};
}

// Out of line, it would copy the segment just after writing its fields, which stalls each fast register twice.
[[gnu::always_inline]] inline void Backing::append(Segment segment, uint64_t length) {
  if (length == 0) return;
  segment.start = this->length();
  segment.end = segment.start + length;
  segments_.push_back(segment);
  if (segment.host != nullptr && length > main_.end - main_.start) main_ = {segment.start, segment.end, segment.host};
}

void Backing::append_mapped(uint8_t* host, uint64_t length, const FileMapping* file) {
  append({.host = host, .file = file}, length);
}

void Backing::append_copied(transport::CopyEngine& engine, uint32_t region, uint64_t address, uint64_t length) {
  append({.engine = &engine, .position = address, .region = region}, length);
}

void Backing::append_null(uint64_t length) { append({}, length); }

void Backing::append_part(const Backing& whole, uint64_t offset, uint64_t length) {
  if (length == 0) return;
  // Neighbours become one, so that a word across them is whole, and a list of pages is usually a single segment.
  if (const Segment* last = segments_.empty() ? nullptr : &segments_.back();
      last != nullptr && last->whole == &whole && last->position + (last->end - last->start) == offset) {
    length += offset - last->position;
    offset = last->position;
    segments_.pop_back();
  }
  append({.host = whole.mapped_at(offset, length), .whole = &whole, .position = offset}, length);
}

uint64_t Backing::mapped_bytes() const {
  uint64_t bytes = 0;
  for (const Segment& segment : segments_) bytes += segment.host != nullptr ? segment.end - segment.start : 0;
  return bytes;
}

uint8_t* Backing::mapped_elsewhere(uint64_t offset, uint64_t length) const {
  if (offset >= this->length()) return nullptr;
  const Segment& segment = segment_at(offset);
  return segment.host != nullptr && offset + length <= segment.end ? segment.host + (offset - segment.start) : nullptr;
}

bool Backing::has_broken_file() const {
  const Backing* checked = nullptr;
  return std::ranges::any_of(segments_, [&](const Segment& segment) {
    if (segment.file != nullptr) return segment.file->broken().load(std::memory_order_acquire) != 0;
    return segment.whole != nullptr && std::exchange(checked, segment.whole) != segment.whole &&
           segment.whole->has_broken_file();
  });
}

}  // namespace roced::memory
