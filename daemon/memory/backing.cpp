#include "daemon/memory/backing.h"

#include <semaphore.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "ipc/rings.h"

namespace roced::memory {
namespace {

// Unlike a mutex, it may be unlocked by another thread than locked it, as happens after a transfer that was stuck.
class WordLock {
 public:
  WordLock() { sem_init(&free_, 0, 1); }
  void lock() {
    while (sem_wait(&free_) != 0) continue;
  }
  void unlock() { sem_post(&free_); }

 private:
  sem_t free_{};
};

// The copied path has no atomic instruction to offer, so there workers take turns. The lock is chosen by the offset
// in the page, which is the same in every mapping of a word.
WordLock& lock_for(uint64_t address) {
  static std::array<WordLock, 64> locks;
  return locks[address / 8 % locks.size()];
}

}  // namespace

void Backing::clear() {
  segments_.clear();
  main_ = {};
}

void Backing::append(Segment segment, uint64_t length) {
  if (length == 0) return;
  segment.start = this->length();
  segment.end = segment.start + length;
  segments_.push_back(segment);
  if (segment.host != nullptr && length > main_.end - main_.start) main_ = segment;
}

void Backing::append_mapped(uint8_t* host, uint64_t length) { append({0, 0, host, nullptr, 0}, length); }

void Backing::append_copied(const ProcessMemory& process, uint64_t address, uint64_t length) {
  append({0, 0, nullptr, nullptr, address, process}, length);
}

void Backing::append_part(const Backing& whole, uint64_t offset, uint64_t length) {
  append({0, 0, whole.mapped_at(offset, length), &whole, offset}, length);
}

uint64_t Backing::mapped_bytes() const {
  uint64_t bytes = 0;
  for (const Segment& segment : segments_) bytes += segment.host != nullptr ? segment.end - segment.start : 0;
  return bytes;
}

const Backing::Segment& Backing::segment_at(uint64_t offset) const {
  return *std::ranges::upper_bound(segments_, offset, {}, &Segment::end);
}

// Calls move(segment, offset in the segment, offset in the transfer, bytes) in address order.
template <class Move>
bool Backing::for_each_part(uint64_t offset, size_t length, Move move) const {
  for (size_t done = 0; done < length;) {
    const uint64_t at = offset + done;
    const Segment& segment = segment_at(at);
    const size_t bytes = std::min<uint64_t>(length - done, segment.end - at);
    if (!move(segment, at - segment.start, done, bytes)) return false;
    done += bytes;
  }
  return true;
}

bool Backing::read_segments(uint64_t offset, uint8_t* out, size_t length) const {
  return for_each_part(offset, length, [&](const Segment& segment, uint64_t at, size_t done, size_t bytes) {
    if (segment.host != nullptr) {
      std::memcpy(out + done, segment.host + at, bytes);
      return true;
    }
    if (segment.whole != nullptr) return segment.whole->read(segment.position + at, out + done, bytes);
    return segment.process.read(segment.position + at, out + done, bytes);
  });
}

bool Backing::write_segments(uint64_t offset, const uint8_t* in, size_t length) const {
  return for_each_part(offset, length, [&](const Segment& segment, uint64_t at, size_t done, size_t bytes) {
    if (segment.host != nullptr) {
      std::memcpy(segment.host + at, in + done, bytes);
      return true;
    }
    if (segment.whole != nullptr) return segment.whole->write(segment.position + at, in + done, bytes);
    return segment.process.write(segment.position + at, in + done, bytes);
  });
}

bool Backing::write_byte_after_others(uint64_t offset, uint8_t byte) const {
  ipc::full_fence();
  return write_segments(offset, &byte, 1);
}

std::optional<uint64_t> Backing::apply_in_segments(uint64_t offset, const AtomicOperation& operation) const {
  const Segment& segment = segment_at(offset);
  const uint64_t at = offset - segment.start;
  const bool whole_word = segment.end - offset >= sizeof(uint64_t);
  if (whole_word && segment.whole != nullptr) return segment.whole->apply(segment.position + at, operation);

  const uint64_t address = (segment.host != nullptr ? reinterpret_cast<uint64_t>(segment.host) : segment.position) + at;
  const bool mapped = whole_word && segment.host != nullptr && address % sizeof(uint64_t) == 0;
  std::unique_lock lock(lock_for(address), std::defer_lock);
  if (!mapped || Aliasing::exists()) lock.lock();
  if (mapped) return operation.change(*reinterpret_cast<uint64_t*>(segment.host + at));
  uint64_t word = 0;
  auto* bytes = reinterpret_cast<uint8_t*>(&word);
  if (!read(offset, bytes, sizeof word)) return std::nullopt;
  const uint64_t before = operation.change(word);
  if (word != before && !write(offset, bytes, sizeof word)) return std::nullopt;
  return before;
}

}  // namespace roced::memory
