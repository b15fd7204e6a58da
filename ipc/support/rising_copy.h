#pragma once

#include <cstddef>
#include <cstdint>

namespace roced::ipc {

// As memcpy, with loads in rising order. It moves whole words for as long as it can.
template <size_t width = 16>
[[gnu::always_inline]] inline void copy_rising(uint8_t* to, const uint8_t* from, size_t bytes) {
  using Vector [[gnu::vector_size(width), gnu::aligned(1), gnu::may_alias]] = uint8_t;
  using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  using Half [[gnu::aligned(1), gnu::may_alias]] = uint32_t;
  size_t at = 0;
  for (; bytes - at >= width; at += width)
    *reinterpret_cast<Vector*>(to + at) = *reinterpret_cast<const volatile Vector*>(from + at);
  for (; bytes - at >= sizeof(Word); at += sizeof(Word))
    *reinterpret_cast<Word*>(to + at) = *reinterpret_cast<const volatile Word*>(from + at);
  for (; bytes - at >= sizeof(Half); at += sizeof(Half))
    *reinterpret_cast<Half*>(to + at) = *reinterpret_cast<const volatile Half*>(from + at);
  for (; at != bytes; at++) to[at] = *static_cast<const volatile uint8_t*>(from + at);
}

// For memory that a program may be changing, with a version behind its data. Every load is aligned, since the halves of
// one that crosses a cache line are read in either order.
template <size_t width = 16>
[[gnu::always_inline]] inline void read_rising(uint8_t* to, const uint8_t* from, size_t bytes) {
  size_t at = 0;
  const auto align_by = [&](size_t unit, size_t boundary) __attribute__((always_inline)) {
    for (; (reinterpret_cast<uintptr_t>(from) + at) % boundary != 0 && bytes - at >= unit; at += unit)
      copy_rising<width>(to + at, from + at, unit);
  };
  align_by(1, sizeof(uint32_t));
  align_by(sizeof(uint32_t), sizeof(uint64_t));
  align_by(sizeof(uint64_t), width);
  copy_rising<width>(to + at, from + at, bytes - at);
}

}  // namespace roced::ipc
