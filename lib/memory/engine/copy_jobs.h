// Running one job of a copy ring. The engine calls no library, so nothing here may become a call to one.
#pragma once

#include "ipc/copy_ring.h"

namespace roced::lib {

// Copies in rising order. Each aligned word of 4 or 8 bytes at `program`, which is one of the two, is moved by a single
// access, and the last word by one of its own, because programs poll on it.
template <size_t width>
[[gnu::always_inline]] inline void copy_words(uint8_t* to, const uint8_t* from, size_t bytes, const uint8_t* program) {
  using Half [[gnu::aligned(1), gnu::may_alias]] = uint32_t;
  using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  using Vector [[gnu::vector_size(width), gnu::aligned(1), gnu::may_alias]] = uint64_t;
  size_t at = 0;
  // Each returns how many bytes it moved.
  const auto move_byte = [&]() __attribute__((always_inline)) {
    *static_cast<volatile uint8_t*>(to + at) = from[at];
    return 1;
  };
  const auto move_half = [&]() __attribute__((always_inline)) {
    *reinterpret_cast<volatile Half*>(to + at) = *reinterpret_cast<const volatile Half*>(from + at);
    return sizeof(Half);
  };
  const auto move_word = [&]() __attribute__((always_inline)) {
    *reinterpret_cast<volatile Word*>(to + at) = *reinterpret_cast<const volatile Word*>(from + at);
    return sizeof(Word);
  };
  const auto is_aligned = [&](size_t unit) __attribute__((always_inline)) {
    return (reinterpret_cast<uintptr_t>(program) + at) % unit == 0;
  };
  while (at != bytes && !is_aligned(sizeof(Half))) at += move_byte();
  if (bytes - at >= sizeof(Half) && !is_aligned(sizeof(Word))) at += move_half();
  while (bytes - at >= 2 * sizeof(Word) && !is_aligned(width)) at += move_word();
#pragma GCC unroll 4
  for (; at + width + sizeof(Word) <= bytes; at += width)
    *reinterpret_cast<volatile Vector*>(to + at) = *reinterpret_cast<const volatile Vector*>(from + at);
  while (bytes - at >= 2 * sizeof(Word)) at += move_word();
  std::atomic_thread_fence(std::memory_order_acq_rel);
  if (bytes - at >= sizeof(Word)) at += move_word();
  if (bytes - at >= sizeof(Half)) at += move_half();
  while (at != bytes) at += move_byte();
  std::atomic_thread_fence(std::memory_order_acq_rel);
}

inline bool is_atomic(const ipc::CopyJob& job) {
  return job.kind >= ipc::CopyJob::kCompareSwap && job.kind <= ipc::CopyJob::kSwap;
}

// How much of the program's memory the job reaches.
inline uint32_t reach_of(const ipc::CopyJob& job) { return is_atomic(job) ? sizeof(uint64_t) : job.bytes; }

// For a read, a write or an atomic.
template <size_t width = 16>
[[gnu::always_inline]] inline void run_job(const ipc::CopyJob& job, uint8_t* data) {
  auto* program = reinterpret_cast<uint8_t*>(job.address);
  if (job.kind == ipc::CopyJob::kWrite) return copy_words<width>(program, data, job.bytes, program);
  if (job.kind == ipc::CopyJob::kRead) return copy_words<width>(data, program, job.bytes, program);
  auto& operands = *reinterpret_cast<ipc::AtomicOperands*>(data);
  operands.swap_or_add = ipc::apply_atomic(job.kind, program, operands);
}

}  // namespace roced::lib
