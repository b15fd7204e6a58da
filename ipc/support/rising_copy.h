#pragma once

#include <cstddef>
#include <cstdint>

namespace roced::ipc {

// As memcpy, but each byte is read once, and in rising order. A program may keep a version behind its data.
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

}  // namespace roced::ipc
