#include "daemon/memory/copy.h"

namespace roced::memory {
namespace {

void by_library(uint8_t* to, const uint8_t* from, size_t bytes) { std::memcpy(to, from, bytes); }

#if defined(__x86_64__)
// All but the first and last stores are aligned.
template <size_t width>
[[gnu::always_inline]] inline void by_vectors(uint8_t* to, const uint8_t* from, size_t bytes) {
  using Vector [[gnu::vector_size(width), gnu::aligned(1), gnu::may_alias]] = uint8_t;
  const auto move = [&](size_t at) __attribute__((always_inline)) {
    *reinterpret_cast<Vector*>(to + at) = *reinterpret_cast<const Vector*>(from + at);
  };
  size_t at = -reinterpret_cast<uintptr_t>(to) % width;
  if (at != 0) move(0);
#pragma GCC unroll 4
  for (; at < bytes - width; at += width) move(at);
  move(bytes - width);
}

[[gnu::target("avx2")]] void by_32(uint8_t* to, const uint8_t* from, size_t bytes) { by_vectors<32>(to, from, bytes); }
[[gnu::target("avx512f")]] void by_64(uint8_t* to, const uint8_t* from, size_t bytes) {
  by_vectors<64>(to, from, bytes);
}
#endif

// At these sizes glibc uses `rep movsb`, which on AMD's processors can take three times as long as a loop.
auto choose_bulk_copy() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2"))
    return __builtin_cpu_supports("avx512f") ? by_64 : by_32;
#endif
  return by_library;
}

}  // namespace

void (*const copy_bulk)(uint8_t*, const uint8_t*, size_t) = choose_bulk_copy();

[[gnu::noinline]] void place_unaligned(uint8_t* to, const uint8_t* from, size_t bytes) {
  split_at_words(reinterpret_cast<uintptr_t>(to), bytes, true, [&](size_t at, size_t length) {
    if (length > kWordBytes) return copy(to + at, from + at, length);
    if (length == kWordBytes) return store_in_order<uint64_t>(to + at, from + at);
    if (length == 4) return store_in_order<uint32_t>(to + at, from + at);
    for (const size_t end = at + length; at != end; at++) store_in_order<uint8_t>(to + at, from + at);
  });
}

}  // namespace roced::memory
