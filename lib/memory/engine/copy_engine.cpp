#include "lib/memory/engine/copy_engine.h"

#include <linux/audit.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <valgrind/valgrind.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "ipc/support/uncancellable.h"
#include "lib/memory/blocked_signals.h"
#include "lib/memory/engine/raw_system.h"
#include "lib/system/diagnostics.h"

// glibc's own name for clone, which no sanitizer stands in front of.
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace roced::lib {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif

// Jumps count the instructions that they pass over.
const std::array<sock_filter, 12> kSystemCalls{{
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 0, 8),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 7, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 6, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 5, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 4, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 2),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 2 * sizeof(uint64_t)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_REMOVE, 1, 0),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
}};

void describe_system(EngineTask& task) {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  task.fd_limit = std::min<rlim_t>(descriptors.rlim_max, 1 << 20);
  task.page_bytes = getpagesize();
  task.system_calls = {kSystemCalls.size(), const_cast<sock_filter*>(kSystemCalls.data())};
#if defined(__x86_64__)
  unsigned unused = 0, features = 0;
  task.has_protection_keys =
      __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) != 0 && (features & bit_OSPKE) != 0;
  task.has_avx2 = __builtin_cpu_supports("avx2");
#endif
}

// Valgrind cannot follow such a task, but has a request to run a function on the real processor. The task then runs
// there too. Returns 0 or an errno.
int launch(EngineTask& task, std::atomic<pid_t>& unreaped) {
  task.start_error = EngineTask::kStarting;
  const BlockedSignals until_it_has_its_own_handlers;
  errno = EAGAIN;
  const long id = RUNNING_ON_VALGRIND != 0
                      ? static_cast<long>(VALGRIND_NON_SIMD_CALL2(start_engine_task, &task, __clone))
                      : start_engine_task(0, &task, __clone);
  if (id < 0) return errno;
  unreaped = static_cast<pid_t>(id);
  const timespec pause{0, 10'000'000};
  while (task.start_error == EngineTask::kStarting && task.id != 0)
    raw_call(SYS_futex, &task.start_error, FUTEX_WAIT, EngineTask::kStarting, &pause);
  return task.start_error == EngineTask::kStarting ? EPERM : task.start_error.load();
}

int launch_thread(EngineTask& task) {
  const auto run = [](void* argument) -> void* {
    auto& own = *static_cast<EngineTask*>(argument);
    pthread_setname_np(pthread_self(), "roced-copy");
    serve_rings(own);
    own.id = 0;
    raw_call(SYS_futex, &own.id, FUTEX_WAKE, 1);
    return nullptr;
  };
  const BlockedSignals for_the_thread;
  pthread_t thread{};
  task.id = getpid();
  const int error = pthread_create(&thread, nullptr, run, &task);
  error == 0 ? pthread_detach(thread) : task.id = 0;
  return error;
}

void reap(std::atomic<pid_t>& unreaped) {
  if (const pid_t id = unreaped.exchange(0); id != 0)
    TEMP_FAILURE_RETRY(syscall(SYS_wait4, id, nullptr, __WCLONE, nullptr));
}

}  // namespace

CopyEngine::~CopyEngine() {
  stop();
  while (visitors != 0 && process_ == getpid()) sched_yield();
}

void CopyEngine::start() {
  std::vector<ipc::Fd> lifeline;
  const ipc::Block rings = daemon().call(ipc::StartCopyEngine{}, {}, &lifeline);
  ipc::require(!lifeline.empty(), EMFILE, "the program is out of file descriptors");
  rings_ = ties_.map(rings);
  memory_ = ipc::Mapping::anonymous(sizeof(EngineTask));
  auto& task = *reinterpret_cast<EngineTask*>(memory_.data());
  task.header = reinterpret_cast<ipc::CopyEngineHeader*>(rings_.get());
  task.doorbells = reinterpret_cast<ipc::Doorbell*>(ties_.doorbells.get());
  task.workers = ties_.wake_fds.size();
  std::ranges::copy(ties_.wake_fds, task.wake_fds.begin());
  task.lifeline = lifeline.front().get();
  describe_system(task);
  task.runner = runner_.get();
  task.header->is_checked = has_runner() ? 1 : 0;
  if (const int error = has_runner() ? launch_thread(task) : launch(task, unreaped_); error != 0) {
    await_end(task);
    reap(unreaped_);
    const std::string reason =
        "cannot start the task that copies private memory: " + std::generic_category().message(error) +
        (error == EAGAIN ? " (see `ulimit -u`)" : " (it needs clone and seccomp)");
    tell_user(reason);
    throw ipc::Error(error, reason);
  }
  task_ = &task;
}

uint32_t CopyEngine::add(const EngineRegion& region) {
  const std::lock_guard lock(mutex_);
  if (task_ == nullptr) start();
  EngineTask& task = *task_;
  if (unused_numbers_.empty()) {
    const uint32_t number = last_number_ + 1;
    ipc::require(number / EngineTask::kChunk < EngineTask::kChunks, ENOMEM, "the context has its limit of regions");
    if (number / EngineTask::kChunk == chunks_.size()) {
      unused_numbers_.reserve(std::bit_ceil(number + EngineTask::kChunk));  // so that `remove` cannot fail
      task.regions[number / EngineTask::kChunk] = chunks_.emplace_back(std::make_unique<EngineTask::Chunk>()).get();
    }
    unused_numbers_.push_back(last_number_ = number);
  }
  const uint32_t number = unused_numbers_.back();
  unused_numbers_.pop_back();
  (*chunks_[number / EngineTask::kChunk])[number % EngineTask::kChunk] = &region;
  return number;
}

void CopyEngine::remove(uint32_t number) {
  const std::lock_guard lock(mutex_);
  (*chunks_[number / EngineTask::kChunk])[number % EngineTask::kChunk] = nullptr;
  synchronise();
  unused_numbers_.push_back(number);
}

void CopyEngine::synchronise() const {
  constexpr uint32_t kSpins = 100, kYields = 200;
  const EngineTask* task = task_;
  if (task == nullptr) return;
  ipc::full_fence();
  const uint32_t batch = task->batches;
  const timespec pause{0, 100'000};
  for (uint32_t tries = 0; batch % 2 != 0 && task->batches == batch && task->id != 0; tries++) {
    if (tries < kSpins) {
      ipc::relax();
    } else {
      tries < kSpins + kYields ? raw_call(SYS_sched_yield) : raw_call(SYS_nanosleep, &pause);
    }
  }
}

// The kernel wakes only one waiter, so the others look again.
void CopyEngine::await_end(EngineTask& task) const {
  const timespec pause{0, 1'000'000};
  for (pid_t id = 0; (id = task.id) != 0;) raw_call(SYS_futex, &task.id, FUTEX_WAIT, id, &pause);
}

void CopyEngine::stop() {
  EngineTask* task = task_;
  if (task == nullptr || process_ != getpid()) return;
  task->must_stop = true;
  task->header->asleep = 0;
  raw_call(SYS_futex, &task->header->asleep, FUTEX_WAKE, 1);
  await_end(*task);
  reap(unreaped_);
}

}  // namespace roced::lib
