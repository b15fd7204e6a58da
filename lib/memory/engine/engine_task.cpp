#include "lib/memory/engine/engine_task.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>

#include "lib/memory/engine/copy_jobs.h"
#include "lib/memory/engine/raw_system.h"

namespace roced::lib {
namespace {

using ipc::CopyJob;
using ipc::CopyRing;

[[noreturn]] void end_task() {
  for (;;) raw_call(SYS_exit_group, 0);
}

// Null unless the job lies inside one.
const EngineRegion* region_of(const EngineTask& task, const CopyJob& job) {
  if (job.region / EngineTask::kChunk >= EngineTask::kChunks) return nullptr;
  const EngineTask::Chunk* chunk = task.regions[job.region / EngineTask::kChunk].load(std::memory_order_acquire);
  const EngineRegion* region =
      chunk != nullptr ? (*chunk)[job.region % EngineTask::kChunk].load(std::memory_order_acquire) : nullptr;
  if (region == nullptr) return nullptr;
  const uint64_t offset = job.address - region->address;
  return offset < region->length && reach_of(job) <= region->length - offset ? region : nullptr;
}

bool may_reach(const EngineTask& task, const CopyJob& job) {
  const EngineRegion* region = region_of(task, job);
  return region != nullptr && is_attached(*region, job.address, reach_of(job));
}

void free_ring(const EngineTask& task, CopyRing& ring) {
  const auto start = reinterpret_cast<uintptr_t>(ring.jobs.data());
  const uintptr_t first = (start + task.page_bytes - 1) & -uintptr_t{task.page_bytes};
  raw_call(SYS_madvise, first, (start + ring.jobs.size() - first) & -uintptr_t{task.page_bytes}, MADV_REMOVE);
}

// Runs jobs from task.position on. It stops soon, so that the worker can go on with their results. Returns false at a
// job that may not run.
template <size_t width>
[[gnu::always_inline]] inline bool run_batch_by(EngineTask& task, CopyRing& ring, uint32_t end) {
  constexpr uint32_t kBatchBytes = 32 << 10, kAhead = 512;
  const uint32_t first = task.position;
  for (uint32_t position = first; position != end && position - first < kBatchBytes;) {
    __builtin_prefetch(&ring.job_at(end - position > kAhead ? position + kAhead : position));
    const CopyJob job = ring.job_at(position);
    if (job.kind == CopyJob::kFreeRing) [[unlikely]] {
      free_ring(task, ring);
      position += CopyRing::kBytes;
      task.position = position;
      continue;
    }
    if (job.kind != CopyJob::kSkip) {
      if (job.bytes - 1U >= CopyRing::kLargestJob || !may_reach(task, job)) return false;
      run_job<width>(job, ring.data_at(position, job.bytes));
    }
    position = CopyRing::position_after(position, job.bytes);
    task.position = position;
  }
  return true;
}

[[gnu::flatten, gnu::noinline]] bool run_batch(EngineTask& task, CopyRing& ring, uint32_t end) {
  return run_batch_by<16>(task, ring, end);
}

#if defined(__x86_64__)
[[gnu::flatten, gnu::noinline, gnu::target("avx2")]] bool run_wide_batch(EngineTask& task, CopyRing& ring,
                                                                         uint32_t end) {
  return run_batch_by<32>(task, ring, end);
}
#else
constexpr auto run_wide_batch = run_batch;
#endif

void on_fault(int /*signal*/, siginfo_t* /*info*/, void* context) {
  auto& task = *static_cast<EngineTask*>(static_cast<ucontext_t*>(context)->uc_stack.ss_sp);
  if (task.running == nullptr) end_task();
  __builtin_longjmp(task.after_fault.data(), 1);
}

[[gnu::noinline]] bool run_batch_or_fault(EngineTask& task, CopyRing& ring, uint32_t end) {
  if (__builtin_setjmp(task.after_fault.data()) == 0)
    return task.has_avx2 ? run_wide_batch(task, ring, end) : run_batch(task, ring, end);
  if (task.has_protection_keys) ignore_protection_keys();
  return false;
}

// The runner may wait for locks, so only its accesses count as batches: `synchronise` is called inside allocators.
[[gnu::noinline]] bool run_by_runner(EngineTask& task, CopyRing& ring, uint32_t end) {
  constexpr uint32_t kBatchBytes = 32 << 10;
  const uint32_t first = task.position;
  for (uint32_t position = first; position - first < end - first && position - first < kBatchBytes;) {
    const CopyJob job = ring.job_at(position);
    if (job.kind == CopyJob::kFreeRing) {
      free_ring(task, ring);
      position += CopyRing::kBytes;
    } else if (job.kind == CopyJob::kSkip) {
      position = CopyRing::position_after(position, job.bytes);
    } else if (job.bytes - 1U >= CopyRing::kLargestJob ||
               (position = task.runner->run(task, ring, position)) == task.position) {
      return false;
    }
    task.position = position;
  }
  return true;
}

// The fence pairs with the one in CopyEngine::synchronise: it sees this batch, or the batch sees the region gone.
void begin_batch(EngineTask& task) {
  task.batches++;
  ipc::finish_fence();
}

bool run_own_batch(EngineTask& task, CopyRing& ring, uint32_t end) {
  begin_batch(task);
  task.running = &ring;
  const bool succeeded = run_batch_or_fault(task, ring, end);
  task.running = nullptr;
  task.batches.store(task.batches.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  return succeeded;
}

bool has_jobs(const CopyRing& ring) {
  return ring.submitted.load(std::memory_order_acquire) != ring.done.load(std::memory_order_relaxed) &&
         ring.failed.load(std::memory_order_acquire) == 0;
}

void serve(EngineTask& task, uint32_t worker) {
  CopyRing& ring = task.header->ring(worker);
  task.position = ring.done.load(std::memory_order_relaxed);
  const uint32_t end = ring.submitted.load(std::memory_order_acquire);
  const bool succeeded = task.runner != nullptr ? run_by_runner(task, ring, end) : run_own_batch(task, ring, end);
  ring.done.store(task.position, std::memory_order_release);
  if (!succeeded) ring.failed.store(1, std::memory_order_release);
  ipc::full_fence();
  const uint64_t one = 1;
  if (task.doorbells[worker].must_wake()) raw_call(SYS_write, task.wake_fds[worker], &one, sizeof one);
}

void sleep_until_jobs(EngineTask& task) {
  task.header->asleep = 1;
  ipc::finish_fence();
  bool found = task.must_stop;
  for (uint32_t worker = 0; worker < task.workers; worker++) found |= has_jobs(task.header->ring(worker));
  if (!found) raw_call(SYS_futex, &task.header->asleep, FUTEX_WAIT, 1);
  task.header->asleep.store(0, std::memory_order_relaxed);
}

// It polls, then yields, then sleeps, as a worker does. It often shares its core with the program, and what a yield
// costs says how: see SpinBackoff. There a wake-up for each job would cost more than the job, so it keeps yielding.
// But if the program spins through whole time slices, only a wake-up gets the core back in time.
class Idler {
 public:
  void found_work() {
    idle_since_ = 0;
    has_yielded_ = false;
  }

  void rest(EngineTask& task) {
    const uint64_t now = rough_time();
    if (idle_since_ == 0) idle_since_ = now;
    if (should_sleep(now)) return sleep_until_jobs(task), found_work();
    if (crowded_for_ == 0 && now - idle_since_ < kYieldAfter) return ipc::relax();
    raw_call(SYS_sched_yield);
    const uint64_t away = rough_time() - now;
    has_yielded_ = true;
    if (away > kOwnShareOfYield) idle_since_ += away - kOwnShareOfYield;
    crowded_for_ = away > kAlone ? kYieldsToForget : crowded_for_ - (crowded_for_ != 0 ? 1 : 0);
    // Another task that yields may come between two long turns.
    long_yields_ = long_yields_ << 1 | (away > kTimeSlice ? 1 : 0);
    if (away > kTimeSlice && (long_yields_ & 0b1110) != 0) hogged_for_ = kSleepsToForget;
  }

 private:
  // In nanoseconds.
  static constexpr uint64_t kYieldAfter = 3'000, kSleepAfter = 100'000, kAlone = 1'000, kOwnShareOfYield = 2'000,
                            kTimeSlice = 900'000;
  static constexpr uint32_t kYieldsToForget = 32, kSleepsToForget = 256, kEmptyTurnsToSleep = 64;

  bool should_sleep(uint64_t now) {
    if (hogged_for_ != 0) return hogged_for_--, true;
    // Tasks that yield keep their order. If its turn often comes too early, a sleep gives it another place.
    if (has_yielded_ && crowded_for_ != 0 && ++empty_turns_ % kEmptyTurnsToSleep == 0) return true;
    return now - idle_since_ >= kSleepAfter;
  }

  uint64_t idle_since_ = 0;
  uint32_t crowded_for_ = 0, hogged_for_ = 0, empty_turns_ = 0, long_yields_ = 0;
  bool has_yielded_ = false;
};

// As a child of fork does. A descriptor that stayed open here would keep its peer from seeing the program close it.
void close_other_descriptors(const EngineTask& task) {
  for (uint32_t first = 0;;) {
    uint32_t kept = static_cast<uint32_t>(task.lifeline) >= first ? task.lifeline : UINT32_MAX;
    for (uint32_t worker = 0; worker < task.workers; worker++) {
      if (const uint32_t fd = task.wake_fds[worker]; fd >= first && fd < kept) kept = fd;
    }
    if (kept != first && raw_call(SYS_close_range, first, kept - 1, 0) != 0) {
      for (uint32_t fd = first; fd < kept && fd < task.fd_limit; fd++) raw_call(SYS_close, fd);
    }
    if (kept == UINT32_MAX) return;
    first = kept + 1;
  }
}

long catch_faults(EngineTask& task) {
  constexpr unsigned long kRestorer = 0x04000000;  // x86 insists on one, though the handler never returns
  const struct {
    decltype(&on_fault) handler;
    unsigned long flags;
    decltype(&end_task) restorer;
    uint64_t mask;
  } action{on_fault, SA_SIGINFO | SA_ONSTACK | SA_NODEFER | kRestorer, end_task, 0};
  const stack_t stack{task.signal_stack.data(), 0, task.signal_stack.size()};
  const uint64_t blocked = ~(1ULL << (SIGSEGV - 1) | 1ULL << (SIGBUS - 1));
  long result = raw_call(SYS_sigaltstack, &stack);
  if (result == 0) result = raw_call(SYS_rt_sigaction, SIGSEGV, &action, nullptr, sizeof blocked);
  if (result == 0) result = raw_call(SYS_rt_sigaction, SIGBUS, &action, nullptr, sizeof blocked);
  return result == 0 ? raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, nullptr, sizeof blocked) : result;
}

// The kernel kills it when the daemon's end closes, even in the middle of a page fault.
long end_with_connection(const EngineTask& task) {
  raw_call(SYS_fcntl, task.lifeline, F_SETOWN, raw_call(SYS_getpid));
  raw_call(SYS_fcntl, task.lifeline, F_SETSIG, SIGKILL);
  const long result = raw_call(SYS_fcntl, task.lifeline, F_SETFL, O_ASYNC | O_NONBLOCK);
  char byte = 0;
  return result == 0 && raw_call(SYS_read, task.lifeline, &byte, 1) != -EAGAIN ? -EIO : result;
}

// It keeps its user when the program gives up root, and the program can write to its stack. So it may do no more than
// its job takes.
long confine(const EngineTask& task) {
  if (const long result = raw_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1); result != 0) return result;
  const long result =
      raw_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &task.system_calls);
  return result == -EINVAL ? raw_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &task.system_calls) : result;
}

long set_up(EngineTask& task) {
  raw_call(SYS_prctl, PR_SET_NAME, "roced-copy");
  raw_call(SYS_setpgid, 0, 0);  // what stops the program's process group must not stop this
  raw_call(SYS_chdir, "/");
  close_other_descriptors(task);
  long result = catch_faults(task);
  if (result == 0) result = end_with_connection(task);
  return result == 0 ? confine(task) : result;
}

[[gnu::flatten]] int run(void* argument) {
  auto& task = *static_cast<EngineTask*>(argument);
  const auto error = static_cast<int>(-set_up(task));
  task.start_error = error;
  raw_call(SYS_futex, &task.start_error, FUTEX_WAKE, 1);
  if (error != 0) end_task();
  serve_rings(task);
  end_task();
}

}  // namespace

[[gnu::flatten]] void serve_rings(EngineTask& task) {
  if (task.has_protection_keys) ignore_protection_keys();
  for (Idler idler; !task.must_stop.load(std::memory_order_relaxed);) {
    bool worked = false;
    for (uint32_t worker = 0; worker < task.workers; worker++) {
      if (!has_jobs(task.header->ring(worker))) continue;
      serve(task, worker);
      worked = true;
    }
    worked ? idler.found_work() : idler.rest(task);
  }
}

Reach find_reach(EngineTask& task, const CopyJob& job) {
  begin_batch(task);
  const EngineRegion* region = region_of(task, job);
  const bool attached = region != nullptr && is_attached(*region, job.address, reach_of(job));
  const Reach reach =
      region != nullptr ? Reach{attached, !attached, region->detached != nullptr, region->relaxed} : Reach{};
  task.batches++;
  return reach;
}

bool run_one_job(EngineTask& task, const CopyJob& job, uint8_t* data) {
  begin_batch(task);
  const bool allowed = may_reach(task, job);
  if (allowed) run_job(job, data);
  task.batches++;
  return allowed;
}

// With no exit signal, the program's wait() does not see it.
long start_engine_task(long /*unused*/, EngineTask* task, int (*clone)(int (*)(void*), void*, int, void*, ...)) {
  constexpr int kFlags = CLONE_VM | CLONE_UNTRACED | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  return clone(run, task->stack.data() + task->stack.size(), kFlags, task, &task->id, nullptr, &task->id);
}

}  // namespace roced::lib
