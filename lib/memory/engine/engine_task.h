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

// Starts the task. Returns its id, or -1. It may run outside valgrind, which passes a thread's number first.
long start_engine_task(long unused, EngineTask* task, int (*clone)(int (*)(void*), void*, int, void*, ...));

}  // namespace roced::lib
