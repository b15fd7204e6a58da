#include "tests/sim/seeded/arena.h"

#include <algorithm>
#include <cstring>

namespace roced::seeded {
namespace {

// Calls visit(offset in the arena, bytes done, bytes) for the one or two parts of a range of the message.
template <class Visit>
void for_parts(const Buffer& buffer, uint32_t position, uint32_t length, Visit visit) {
  for (uint32_t done = 0; done < length;) {
    const uint32_t at = (buffer.turn + position + done) % buffer.length;
    const uint32_t bytes = std::min(length - done, buffer.length - at);
    visit(buffer.offset + at, done, bytes);
    done += bytes;
  }
}

}  // namespace

Arena::Arena() : memory_(kBytes), expected_(kBytes), data_(2 * kLongestData) {
  Dice dice(0);
  for (uint8_t& byte : data_) byte = dice.between(1, kPoison - 1);
}

void Arena::clear() {
  fill({0, used_}, 0);
  used_ = 0;
}

Buffer Arena::take(uint32_t length) {
  const Buffer buffer{used_, length};
  used_ += (length + 15) / 8 * 8;
  if (used_ > kBytes) throw std::length_error("the simulator's arena is too small");
  return buffer;
}

void Arena::store(const Buffer& buffer, const uint8_t* data) {
  for_parts(buffer, 0, buffer.length, [&](uint32_t at, uint32_t done, uint32_t bytes) {
    std::memcpy(&memory_[at], data + done, bytes);
    std::memcpy(&expected_[at], data + done, bytes);
  });
}

void Arena::fill(const Buffer& buffer, uint8_t byte) {
  std::memset(&memory_[buffer.offset], byte, buffer.length);
  std::memset(&expected_[buffer.offset], byte, buffer.length);
}

void Arena::fill_words(const Buffer& buffer, uint64_t word) {
  for (uint32_t at = 0; at < buffer.length; at += sizeof word)
    std::memcpy(&memory_[buffer.offset + at], &word, sizeof word);
  accept_any(buffer, buffer.length);
}

bool Arena::holds(const Buffer& buffer, uint32_t position, std::span<const uint8_t> data) const {
  if (position + data.size() > buffer.length) return false;
  bool same = true;
  for_parts(buffer, position, data.size(), [&](uint32_t at, uint32_t done, uint32_t bytes) {
    same = same && std::memcmp(&memory_[at], &data[done], bytes) == 0;
  });
  return same;
}

void Arena::read(const Buffer& buffer, std::span<uint8_t> out) const {
  for_parts(buffer, 0, out.size(),
            [&](uint32_t at, uint32_t done, uint32_t bytes) { std::memcpy(&out[done], &memory_[at], bytes); });
}

uint32_t Arena::accept_data(const Buffer& buffer, const uint8_t* data) {
  uint32_t arrived = buffer.length;
  if (!holds(buffer, 0, {data, buffer.length})) {
    if (is_accounted_for(buffer)) return 0;
    for_parts(buffer, 0, buffer.length, [&](uint32_t at, uint32_t done, uint32_t bytes) {
      for (uint32_t i = 0; i < bytes; i++) {
        if (memory_[at + i] == data[done + i]) continue;
        expect(memory_[at + i] == expected_[at + i], "a target gets only the bytes that were sent to it");
        arrived--;
      }
    });
  }
  accept_any(buffer, buffer.length);
  return arrived;
}

void Arena::accept_any(const Buffer& buffer, uint32_t length) {
  for_parts(buffer, 0, length,
            [&](uint32_t at, uint32_t /*done*/, uint32_t bytes) { std::memcpy(&expected_[at], &memory_[at], bytes); });
}

bool Arena::is_accounted_for(const Buffer& buffer) const {
  return std::memcmp(&memory_[buffer.offset], &expected_[buffer.offset], buffer.length) == 0;
}

}  // namespace roced::seeded
