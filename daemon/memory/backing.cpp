#include "daemon/memory/backing.h"

#include <algorithm>
#include <mutex>

#include "daemon/memory/client_process.h"
#include "daemon/memory/protection.h"

namespace roced::memory {
namespace {

using ipc::RegionState;

// How many of the bytes at `address` come before a page that is no longer the region's.
size_t attached_bytes(const Backing::Owner& owner, uint64_t address, size_t bytes) {
  constexpr uint64_t kPage = RegionState::kPageBytes;
  RegionState* state = owner.state;
  if (state == nullptr || (state->flags.load(std::memory_order_acquire) & RegionState::kHasDetachedPages) == 0)
    return bytes;
  for (uint64_t at = address; at < address + bytes; at = (at / kPage + 1) * kPage) {
    if (state->is_detached(at / kPage - owner.address / kPage)) return at - address;
  }
  return bytes;
}

}  // namespace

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
  if (segment.host != nullptr && length > main_.end - main_.start) main_ = segment;
}

AtomicLocks* Backing::process_locks() const {
  return owner_.process.client != nullptr ? owner_.process.client->atomic_locks.get() : nullptr;
}

void Backing::append_mapped(uint8_t* host, uint64_t length) {
  append({.host = host, .locks = process_locks()}, length);
}

void Backing::append_moved(uint8_t* host, uint64_t address, uint64_t length) {
  append({.host = host,
          .unmapped = &owner_.state->phase,
          .locks = process_locks(),
          .position = address,
          .kind = Segment::kMoved},
         length);
}

void Backing::append_file(const FileMapping& file, uint64_t offset, uint64_t length) {
  append({.host = file.data() + offset,
          .unmapped = &file.broken(),
          .locks = &AtomicLocks::of_shared_memory(),
          .kind = Segment::kFile},
         length);
}

void Backing::append_copied(uint64_t address, uint64_t length) {
  append({.position = address, .kind = Segment::kCopied}, length);
}

void Backing::append_null(uint64_t length) { append({.kind = Segment::kNull}, length); }

void Backing::append_part(const Backing& whole, uint64_t offset, uint64_t length) {
  if (length == 0) return;
  // Neighbours become one, so that a word across them is whole, and a list of pages is usually a single segment.
  if (const Segment* last = segments_.empty() ? nullptr : &segments_.back();
      last != nullptr && last->whole == &whole && last->position + (last->end - last->start) == offset) {
    length += offset - last->position;
    offset = last->position;
    segments_.pop_back();
  }
  const Segment& source = whole.segments_.size() == 1 ? whole.segments_.front() : whole.segment_at(offset);
  uint8_t* host =
      source.host != nullptr && offset + length <= source.end ? source.host + (offset - source.start) : nullptr;
  append({.host = host,
          .unmapped = source.unmapped,
          .locks = source.locks,
          .whole = &whole,
          .position = offset,
          .kind = Segment::kPart},
         length);
}

uint64_t Backing::mapped_bytes() const {
  uint64_t bytes = 0;
  for (const Segment& segment : segments_)
    bytes += segment.host != nullptr && segment.is_mapped() ? segment.end - segment.start : 0;
  return bytes;
}

const Backing::Segment& Backing::segment_at(uint64_t offset) const {
  return *std::ranges::upper_bound(segments_, offset, {}, &Segment::end);
}

uint8_t* Backing::mapped_elsewhere(uint64_t offset, uint64_t length) const {
  if (offset >= this->length()) return nullptr;
  const Segment& segment = segment_at(offset);
  const bool mapped = segment.host != nullptr && offset + length <= segment.end && segment.is_mapped();
  return mapped ? segment.host + (offset - segment.start) : nullptr;
}

bool Backing::has_broken_file() const {
  const Backing* checked = nullptr;
  return std::ranges::any_of(segments_, [&](const Segment& segment) {
    if (segment.kind == Segment::kFile) return !segment.is_mapped();
    return segment.whole != nullptr && std::exchange(checked, segment.whole) != segment.whole &&
           segment.whole->has_broken_file();
  });
}

Backing::Part Backing::part_at(uint64_t offset, size_t most) const {
  const Segment& segment = segment_at(offset);
  const uint64_t at = offset - segment.start, address = segment.position + at;
  const size_t bytes = std::min<uint64_t>(most, segment.end - offset);
  if (segment.kind == Segment::kPart) return segment.whole->part_at(address, bytes);
  if (segment.kind == Segment::kNull) return {nullptr, nullptr, address, bytes, true};

  // The client may change the phase at any time, so it is read once.
  const uint32_t phase =
      segment.kind == Segment::kCopied ? RegionState::kCopied : segment.unmapped->load(std::memory_order_acquire);
  if (segment.kind == Segment::kFile && phase != 0) return {nullptr, nullptr, 0, bytes};
  if (phase <= RegionState::kLeaving) return {segment.host + at, nullptr, address, bytes};
  const size_t attached = attached_bytes(owner_, address, bytes);
  if (attached == 0) return {nullptr, nullptr, address, bytes};
  return {phase == RegionState::kMirrored ? segment.host + at : nullptr, &owner_, address, attached};
}

size_t Backing::bytes_to_hold_back(uint64_t offset) const {
  if (kernel_copy_flaws.when_close && mapped_at(offset, 1) == nullptr) {
    const Part part = part_at(offset, 1);
    if (const size_t lead = part.owner != nullptr ? part.owner->process.lead_needed(part.address) : 0) return lead;
  }
  const Segment& segment = segment_at(offset);
  const uint64_t at = offset - segment.start;
  if (segment.host != nullptr) return reinterpret_cast<uintptr_t>(segment.host + at) % kWordBytes;
  return segment.whole != nullptr ? segment.whole->bytes_to_hold_back(segment.position + at)
                                  : (segment.position + at) % kWordBytes;
}

bool Backing::read_parts(uint64_t offset, uint8_t* out, size_t length) const {
  Transfer transfer;
  const auto run = [&] {
    const bool whole = transfer.pieces.empty() || transfer.run_whole();
    transfer.pieces.clear();
    return whole;
  };
  for (size_t done = 0; done < length;) {
    const Part part = part_at(offset + done, length - done);
    if (part.host != nullptr) {
      copy(out + done, part.host, part.bytes);
    } else if (part.null) {
      std::memset(out + done, 0, part.bytes);
    } else if (part.owner == nullptr) {
      return false;
    } else {
      if ((transfer.process != part.owner->process || transfer.pieces.size() == Transfer::kMaxPieces) && !run())
        return false;
      transfer.process = part.owner->process;
      transfer.pieces.push_back({part.address, out + done, part.bytes});
    }
    done += part.bytes;
  }
  return run() && is_intact();
}

bool Backing::write_word(uint64_t offset, uint64_t word) const {
  auto* bytes = reinterpret_cast<uint8_t*>(&word);
  for (size_t done = 0; done < sizeof word;) {
    const Part part = part_at(offset + done, sizeof word - done);
    if (part.host != nullptr) place_unaligned(part.host, bytes + done, part.bytes);
    if (part.owner != nullptr) {
      Transfer transfer{part.owner->process, true};
      if (!transfer.add_write({part.address, bytes + done, part.bytes}, true)) transfer.process.report_torn_write();
      if (!transfer.run_whole()) return false;
    } else if (part.host == nullptr && !part.null) {
      return false;
    }
    done += part.bytes;
  }
  return is_intact();
}

std::optional<uint64_t> Backing::apply_with_locks(uint64_t offset, const AtomicOperation& operation) const {
  const Segment* segment = &segment_at(offset);
  const Backing* region = this;
  uint64_t at = offset - segment->start;
  if (segment->whole != nullptr) {
    if (segment->end - offset >= kWordBytes) return segment->whole->apply(segment->position + at, operation);
    region = segment->whole;  // the word is in pieces, and the first decides which locks it takes
    at += segment->position;
    segment = &region->segment_at(at);
    at -= segment->start;
  }
  const uint64_t address =
      (segment->host != nullptr ? reinterpret_cast<uint64_t>(segment->host) : segment->position) + at;
  const bool one_word = region == this && segment->end - offset >= kWordBytes && address % kWordBytes == 0;
  const bool needs_locks = !one_word || segment->host == nullptr || !segment->is_mapped() || segment->has_aliases();

  const Owner& owner = region->owner_;
  const bool shared =
      segment->kind == Segment::kFile || (segment->kind == Segment::kCopied && owner.may_be_shared &&
                                          (owner.process.maps_fd < 0 || may_be_shared(owner.process.maps_fd, address)));
  std::unique_lock<AtomicLocks::Lock> of_process, of_all;
  if (AtomicLocks* locks = region->process_locks(); needs_locks && locks != nullptr)
    of_process = std::unique_lock(locks->lock_for(address));
  if (needs_locks && shared) of_all = std::unique_lock(AtomicLocks::of_shared_memory().lock_for(address));

  if (const Part part = part_at(offset, kWordBytes); one_word && part.host != nullptr && part.owner == nullptr) {
    const uint64_t before = operation.change(*reinterpret_cast<uint64_t*>(part.host));
    return is_intact() ? std::optional(before) : std::nullopt;
  }
  uint64_t word = 0;
  if (!read(offset, reinterpret_cast<uint8_t*>(&word), sizeof word)) return std::nullopt;
  const uint64_t before = operation.change(word);
  if (word != before && !write_word(offset, word)) return std::nullopt;
  return before;
}

}  // namespace roced::memory
