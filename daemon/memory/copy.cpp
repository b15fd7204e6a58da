#include "daemon/memory/copy.h"

#include "ipc/support/copy_words.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace roced::memory {
namespace {

// The first and the last `width` bytes, which may overlap.
template <size_t width>
[[gnu::always_inline]] inline void move_ends(uint8_t* to, const uint8_t* from, size_t bytes) {
  std::memcpy(to, from, width);
  std::memcpy(to + bytes - width, from + bytes - width, width);
}

void by_ends(uint8_t* to, const uint8_t* from, size_t bytes) {
  if (bytes > 64) return move_ends<64>(to, from, bytes);
  if (bytes > 32) return move_ends<32>(to, from, bytes);
  if (bytes > 16) return move_ends<16>(to, from, bytes);
  ipc::copy_words(to, from, bytes, to);
}

// All but the last word go by their ends.
void place_by_ends(uint8_t* to, const uint8_t* from, size_t bytes) {
  size_t at = 0;
  if (bytes >= 3 * kWordBytes) {
    at = bytes / kWordBytes * kWordBytes - kWordBytes;
    at > 64 ? move_ends<64>(to, from, at) : at > 32 ? move_ends<32>(to, from, at) : move_ends<16>(to, from, at);
  } else if (bytes >= 2 * kWordBytes) {
    ipc::move_once<kWordBytes>(to, from);
    at = kWordBytes;
  }
  ipc::copy_words(to + at, from + at, (bytes - at) % (2 * kWordBytes), nullptr);
}

void place_by_16(uint8_t* to, const uint8_t* from, size_t bytes) { ipc::copy_words(to, from, bytes, to); }
void fetch_by_16(uint8_t* to, const uint8_t* from, size_t bytes) { ipc::copy_words(to, from, bytes, from); }

#if defined(__x86_64__)
[[gnu::target("avx2")]] void place_by_32(uint8_t* to, const uint8_t* from, size_t bytes) {
  ipc::copy_words<32>(to, from, bytes, to);
}

[[gnu::target("avx2")]] void fetch_by_32(uint8_t* to, const uint8_t* from, size_t bytes) {
  bytes <= kMostShortCopy ? ipc::copy_words(to, from, bytes, from) : ipc::copy_words<32>(to, from, bytes, from);
}

// All but the first and last stores are aligned.
template <size_t width>
[[gnu::always_inline]] inline void by_vectors(uint8_t* to, const uint8_t* from, size_t bytes) {
  using Vector [[gnu::vector_size(width), gnu::aligned(1), gnu::may_alias]] = uint8_t;
  const auto move = [&](size_t at) __attribute__((always_inline)) {
    *reinterpret_cast<Vector*>(to + at) = *reinterpret_cast<const volatile Vector*>(from + at);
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

// Real messages vary in length, and then a branch on the length costs more than the copy. These have none.
[[gnu::target("avx512bw,bmi2")]] inline void move_masked(uint8_t* to, const uint8_t* from, size_t bytes) {
  const uint64_t mask = _bzhi_u64(UINT64_MAX, bytes);
  _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
}

[[gnu::target("avx512bw,bmi2")]] void copy_masked(uint8_t* to, const uint8_t* from, size_t bytes) {
  const size_t first = std::min<size_t>(bytes, 64);
  move_masked(to, from, first);
  move_masked(to + first, from + first, bytes - first);
}

[[gnu::target("avx512bw,bmi2")]] void place_masked(uint8_t* to, const uint8_t* from, size_t bytes) {
  const size_t words = bytes / kWordBytes * kWordBytes;
  if (words != 0) {
    copy_masked(to, from, words - kWordBytes);
    store_in_order<uint64_t>(to + words - kWordBytes, from + words - kWordBytes);
  }
  std::atomic_signal_fence(std::memory_order_release);
  move_masked(to + words, from + words, bytes - words);
}

bool has_byte_masks() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("bmi2");
}
#endif

// Some of Intel's processors slow down for the widest vectors.
auto choose_bulk_copy() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2"))
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f") ? by_64 : by_32;
#endif
  return place_by_16;
}

}  // namespace

const CopyFunction copy_bulk = choose_bulk_copy();
#if defined(__x86_64__)
const CopyFunction fetch_any = copy_bulk == place_by_16 ? fetch_by_16 : fetch_by_32;
const CopyFunction place_any = copy_bulk == place_by_16 ? place_by_16 : place_by_32;
const CopyFunction copy_short = has_byte_masks() ? copy_masked : by_ends;
const CopyFunction place_short = has_byte_masks() ? place_masked : place_by_ends;
#else
const CopyFunction fetch_any = fetch_by_16, place_any = place_by_16, copy_short = by_ends, place_short = place_by_ends;
#endif

}  // namespace roced::memory
