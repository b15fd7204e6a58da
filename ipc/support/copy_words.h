// Copying to or from memory that a program may be using meanwhile. A copy engine runs this too, and calls no library.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace roced::ipc {

// Keeps earlier loads and stores before later ones, but for a store before a load.
[[gnu::always_inline]] inline void order_accesses() {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_acq_rel);
#endif
}

// Keeps earlier loads before later ones, for accesses that the compiler may not reorder anyway.
[[gnu::always_inline]] inline void order_loads() {
#if !defined(__x86_64__)
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

template <size_t bytes>
using Size = std::integral_constant<size_t, bytes>;

// Cuts the bytes at `address` into aligned accesses of up to `width` bytes, which is 16 or 32, and calls
// access(offset, Size) for them in rising order. The last whole word has one of its own.
template <size_t width, class Access>
[[gnu::always_inline]] inline void split_at_words(uintptr_t address, size_t bytes, Access access) {
  size_t at = 0;
  const auto take = [&](auto size) __attribute__((always_inline)) {
    access(at, size);
    at += decltype(size)::value;
  };
  if (address % 8 != 0) [[unlikely]] {
    if ((address & 1) != 0 && bytes != 0) take(Size<1>());
    if (((address + at) & 2) != 0 && bytes - at >= 2) take(Size<2>());
    if (((address + at) & 4) != 0 && bytes - at >= 4) take(Size<4>());
  }
  const size_t odd = (bytes - at) % 8;
  if (bytes - at >= 8) {
    const size_t last_word = bytes - odd - 8;
    if (((address + at) & 8) != 0 && at != last_word) take(Size<8>());
    if constexpr (width > 16) {
      if (((address + at) & 16) != 0 && at + 16 <= last_word) take(Size<16>());
#pragma GCC unroll 4
      for (; at + width <= last_word; at += width) access(at, Size<width>());
    }
    for (; at + 16 <= last_word; at += 16) access(at, Size<16>());
    if (at != last_word) take(Size<8>());
    order_accesses(), take(Size<8>());
  }
  if ((odd & 4) != 0) order_accesses(), take(Size<4>());
  if ((odd & 2) != 0) order_accesses(), take(Size<2>());
  if ((odd & 1) != 0) order_accesses(), take(Size<1>());
  order_accesses();
}

template <size_t size>
using Integer =
    std::conditional_t<size == 8, uint64_t,
                       std::conditional_t<size == 4, uint32_t, std::conditional_t<size == 2, uint16_t, uint8_t>>>;

template <size_t size>
[[gnu::always_inline]] inline Integer<size> load_once(const uint8_t* from) {
  using Unaligned [[gnu::aligned(1), gnu::may_alias]] = Integer<size>;
  return *reinterpret_cast<const volatile Unaligned*>(from);
}

// One load and one store.
template <size_t size>
[[gnu::always_inline]] inline void move_once(uint8_t* to, const uint8_t* from) {
  if constexpr (size > 8) {
    using Vector [[gnu::vector_size(size), gnu::aligned(1), gnu::may_alias]] = uint64_t;
    *reinterpret_cast<volatile Vector*>(to) = *reinterpret_cast<const volatile Vector*>(from);
  } else {
    using Unaligned [[gnu::aligned(1), gnu::may_alias]] = Integer<size>;
    *reinterpret_cast<volatile Unaligned*>(to) = load_once<size>(from);
  }
}

// `program` is `to` or `from`, and every access to it is aligned, since the halves of one that crosses a cache line go
// in either order. So no aligned word is torn, and the last word, which programs poll on, follows the others.
template <size_t width = 16>
[[gnu::always_inline]] inline void copy_words(uint8_t* to, const uint8_t* from, size_t bytes, const uint8_t* program) {
  split_at_words<width>(
      reinterpret_cast<uintptr_t>(program), bytes, [&](size_t at, auto size) __attribute__((always_inline)) {
        move_once<decltype(size)::value>(to + at, from + at);
        if (program == from) order_loads();
      });
}

}  // namespace roced::ipc
