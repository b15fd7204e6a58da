// Copying a packet's payload.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ipc/support/copy_words.h"

namespace roced::memory {

constexpr size_t kMostShortCopy = 128;
constexpr size_t kWordBytes = sizeof(uint64_t);

using CopyFunction = void (*)(uint8_t* to, const uint8_t* from, size_t bytes);
// The fastest ways that this processor has to copy more bytes than that, and no more.
extern const CopyFunction copy_bulk, copy_short;

// As memcpy. If `to` and `bytes` are multiples of a word, no word is split between two stores.
inline void copy(uint8_t* to, const uint8_t* from, size_t bytes) {
  if (bytes - kWordBytes <= kWordBytes) {
    std::memcpy(to, from, kWordBytes);
    std::memcpy(to + bytes - kWordBytes, from + bytes - kWordBytes, kWordBytes);
  } else if (bytes <= kMostShortCopy) {
    copy_short(to, from, bytes);
  } else {
    copy_bulk(to, from, bytes);
  }
}

// As ipc::copy_words, which a READ's source needs.
extern const CopyFunction fetch_any;
inline void fetch(uint8_t* to, const uint8_t* from, size_t bytes) {
  if (bytes != kWordBytes || reinterpret_cast<uintptr_t>(from) % kWordBytes != 0) return fetch_any(to, from, bytes);
  std::memcpy(to, from, kWordBytes);
  ipc::order_loads();
}

template <class Word>
void store_in_order(uint8_t* to, const uint8_t* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  std::atomic_ref(*reinterpret_cast<Word*>(to)).store(word, std::memory_order_release);
}

// As `place` with `last`, for any bytes, and for at most kMostShortCopy that begin on a word's boundary.
extern const CopyFunction place_any, place_short;

// Copies into memory that a program may be watching. Each aligned word of 4 or 8 bytes lands whole. With `last`, the
// last word lands once, after all the others.
inline void place(uint8_t* to, const uint8_t* from, size_t bytes, bool last) {
  if (reinterpret_cast<uintptr_t>(to) % kWordBytes != 0) return place_any(to, from, bytes);
  if (bytes == kWordBytes) return store_in_order<uint64_t>(to, from);
  if (bytes <= kMostShortCopy) return place_short(to, from, bytes);
  if (bytes % kWordBytes != 0) return place_any(to, from, bytes);
  if (!last) return copy(to, from, bytes);
  const size_t body = bytes - kWordBytes;
  copy(to, from, body);
  store_in_order<uint64_t>(to + body, from + body);
}

}  // namespace roced::memory
