// The copy engine itself: a task that shares the program's address space, and nothing else. It is not one of the
// program's threads, so it goes on while they are stopped, and has signal handlers of its own for a copy that faults.
// It has no thread-local storage, and so must call nothing in libc.
#pragma once

#include <linux/filter.h>

#include "ipc/copy_ring.h"

namespace roced::lib {

// Memory that jobs may reach.
struct EngineRegion {
  static constexpr uint64_t kPageBytes = 4096;  // of the bitmap, whatever the system's

  uint64_t page_of(uint64_t at) const { return at / kPageBytes - address / kPageBytes; }

  uint64_t address = 0, length = 0;
  // A bit for each page, set once the program has unmapped or discarded it, so that its address is no longer the
  // region's.
  std::atomic<uint64_t>* detached = nullptr;
  std::atomic<bool> has_detached = false;
  bool relaxed = false;  // it has IBV_ACCESS_RELAXED_ORDERING
};

[[gnu::always_inline]] inline bool is_attached(const EngineRegion& region, uint64_t address, uint64_t bytes) {
  if (!region.has_detached.load(std::memory_order_acquire)) [[likely]]
    return true;
  for (uint64_t page = region.page_of(address); page <= region.page_of(address + bytes - 1); page++) {
    if ((region.detached[page / 64].load(std::memory_order_relaxed) >> page % 64 & 1) != 0) return false;
  }
  return true;
}

struct EngineTask;

// Runs jobs in the engine's place. An engine that has one is an ordinary thread, so this may call any library.
class JobRunner {
 public:
  virtual ~JobRunner() = default;
  // Runs the read, write or atomic at `position`, and perhaps the jobs after it. Returns the position that it has
  // reached, which is the same if the job has failed.
  virtual uint32_t run(EngineTask& task, ipc::CopyRing& ring, uint32_t position) = 0;
};

// All that the engine shares with the library.
struct EngineTask {
  static constexpr uint32_t kChunk = 1024, kChunks = 1025;
  using Chunk = std::array<std::atomic<const EngineRegion*>, kChunk>;
  static constexpr int kStarting = -1;

  // It finds this struct by its signal stack.
  alignas(64) std::array<uint8_t, 48 << 10> signal_stack;
  std::array<uint8_t, 16 << 10> stack;

  // Set before it starts.
  ipc::CopyEngineHeader* header;
  ipc::Doorbell* doorbells;
  uint32_t workers;
  std::array<int, ipc::kMaxWorkers> wake_fds;
  int lifeline;       // see ipc::StartCopyEngine
  uint32_t fd_limit;  // above all open descriptors
  uint32_t page_bytes;
  bool has_avx2, has_protection_keys;
  sock_fprog system_calls;  // that it may make
  JobRunner* runner;        // or null

  std::array<std::atomic<Chunk*>, kChunks> regions;  // by number

  std::atomic<int> start_error;  // a futex: kStarting, 0 or an errno
  std::atomic<pid_t> id;         // a futex, which the kernel clears when the task ends
  std::atomic<bool> must_stop;
  // Odd while it runs a batch of jobs. A change to a region is seen by every batch that begins after it.
  alignas(ipc::kIsolated) std::atomic<uint32_t> batches;

  // The engine's own.
  alignas(ipc::kIsolated) std::array<void*, 5> after_fault;
  ipc::CopyRing* volatile running;  // null between batches
  volatile uint32_t position;
};

// These three are for an engine that has a runner. The first is its thread's work, until it must stop.
void serve_rings(EngineTask& task);
struct Reach {
  bool allowed = false, detached = false, pinned = false, relaxed = false;
};
Reach find_reach(EngineTask& task, const ipc::CopyJob& job);
// Returns false if the job may not run. A fault is not caught.
bool run_one_job(EngineTask& task, const ipc::CopyJob& job, uint8_t* data);

// Starts the task. Returns its id, or -1. It may run outside valgrind, which passes a thread's number first.
long start_engine_task(long unused, EngineTask* task, int (*clone)(int (*)(void*), void*, int, void*, ...));

}  // namespace roced::lib
