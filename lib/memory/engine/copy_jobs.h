// Running one job of a copy ring. The engine calls no library, so nothing here may become a call to one.
#pragma once

#include "ipc/copy_ring.h"
#include "ipc/support/copy_words.h"

namespace roced::lib {

inline bool is_atomic(const ipc::CopyJob& job) {
  return job.kind >= ipc::CopyJob::kCompareSwap && job.kind <= ipc::CopyJob::kSwap;
}

// How much of the program's memory the job reaches.
inline uint32_t reach_of(const ipc::CopyJob& job) { return is_atomic(job) ? sizeof(uint64_t) : job.bytes; }

// For a read, a write or an atomic.
template <size_t width = 16>
[[gnu::always_inline]] inline void run_job(const ipc::CopyJob& job, uint8_t* data) {
  auto* program = reinterpret_cast<uint8_t*>(job.address);
  if (job.kind == ipc::CopyJob::kWrite) return ipc::copy_words<width>(program, data, job.bytes, program);
  if (job.kind == ipc::CopyJob::kRead) return ipc::copy_words<width>(data, program, job.bytes, program);
  auto& operands = *reinterpret_cast<ipc::AtomicOperands*>(data);
  operands.swap_or_add = ipc::apply_atomic(job.kind, program, operands);
}

}  // namespace roced::lib
