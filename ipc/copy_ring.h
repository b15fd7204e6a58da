// How a worker reaches memory that the daemon has not mapped: it asks the context's copy engine, which runs in the
// program's own address space. A context has one ring for each worker.
#pragma once

#include "ipc/rings.h"

namespace roced::ipc {

// Followed in the ring by its data.
struct CopyJob {
  enum Kind : uint8_t {
    kSkip,
    kRead,  // from the program's memory to the ring
    kWrite,
    // The data of these three is an AtomicOperands, whose first word becomes the target's old value.
    kCompareSwap,
    kFetchAdd,
    kSwap,
    kFreeRing,  // gives the ring's pages back to the system, and takes up the whole ring
  };

  Kind kind;
  uint16_t bytes;
  uint32_t region;  // as the library numbered it in Range
  uint64_t address;
};

// Whom a job is for.
struct CopyOrigin {
  uint32_t qpn : 24;
  bool is_peer : 1;  // and not one of the program's own requests
};

// For a worker and an engine alike. `word` is aligned. Returns its old value.
[[gnu::always_inline]] inline uint64_t apply_atomic(CopyJob::Kind kind, void* word, const AtomicOperands& operands) {
  auto* target = static_cast<uint64_t*>(word);
  if (kind == CopyJob::kFetchAdd) return __atomic_fetch_add(target, operands.swap_or_add, __ATOMIC_SEQ_CST);
  if (kind == CopyJob::kSwap) return __atomic_exchange_n(target, operands.swap_or_add, __ATOMIC_SEQ_CST);
  return __sync_val_compare_and_swap(target, operands.compare, operands.swap_or_add);
}

// Positions count bytes, and wrap only at 2^32. The engine runs jobs strictly in order.
struct CopyRing {
  static constexpr uint32_t kBytes = 1 << 20;
  static constexpr uint32_t kLargestJob = 4096 + 64;  // a packet's payload, with a datagram's network header

  // Long data starts on a cache line.
  static constexpr uint32_t data_offset(uint32_t position, uint32_t bytes) {
    return sizeof(CopyJob) + (bytes < 256 ? 0 : -(position + sizeof(CopyJob)) % 64);
  }
  static constexpr uint32_t position_after(uint32_t position, uint32_t bytes) {
    return position + data_offset(position, bytes) + round_up(bytes, sizeof(CopyJob));
  }
  // A job that starts near the end runs on into the slack.
  CopyJob& job_at(uint32_t position) {
    return *reinterpret_cast<CopyJob*>(&jobs[position % kBytes / sizeof(CopyJob) * sizeof(CopyJob)]);
  }
  CopyOrigin& origin_at(uint32_t position) { return origins[position % kBytes / sizeof(CopyJob)]; }
  uint8_t* data_at(uint32_t position, uint32_t bytes) {
    return reinterpret_cast<uint8_t*>(&job_at(position)) + data_offset(position, bytes);
  }

  alignas(kIsolated) std::atomic<uint32_t> submitted;
  alignas(kIsolated) std::atomic<uint32_t> done;
  // The job at `done` could not be run. The engine leaves the ring alone until the worker has turned that job, and
  // those that depend on it, into kSkip, and has cleared this.
  std::atomic<uint32_t> failed;
  alignas(kIsolated) std::array<uint8_t, kBytes + kLargestJob + 64> jobs;
  std::array<CopyOrigin, kBytes / sizeof(CopyJob)> origins;  // written only if the header asks for them
};

// Followed by the rings.
struct CopyEngineHeader {
  static constexpr size_t bytes_for(uint32_t workers) { return sizeof(CopyEngineHeader) + workers * sizeof(CopyRing); }
  CopyRing& ring(uint32_t worker) { return reinterpret_cast<CopyRing*>(this + 1)[worker]; }

  // A futex. The engine sets it and looks for jobs once more before it sleeps. Whoever clears it wakes the engine.
  alignas(kIsolated) std::atomic<uint32_t> asleep;
  // Read when the first region names the engine. Such an engine wants the origins of its jobs. It is a thread, which
  // ends with its program, and so holds no socket.
  std::atomic<uint32_t> is_checked;
};

}  // namespace roced::ipc
