#include "lib/memory/write_guard.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

namespace roced::lib {
namespace {

ipc::Fd open_userfaultfd(bool accept_user_mode_only) {
  const auto by_call = [](int flags) { return ipc::Fd(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | flags))); };
  if (ipc::Fd fd = by_call(0)) return fd;
  if (const ipc::Fd device{open("/dev/userfaultfd", O_RDWR | O_CLOEXEC)}) {
    if (ipc::Fd fd{ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC)}) return fd;
  }
  return accept_user_mode_only ? by_call(UFFD_USER_MODE_ONLY) : ipc::Fd();
}

// Private pages that are not present cannot be protected; registration has faulted them in.
bool write_protect(const ipc::Fd& faults, const Vma& range) {
  uffdio_api api{UFFD_API, range.shared ? uint64_t{UFFD_FEATURE_WP_HUGETLBFS_SHMEM} : 0, 0};
  uffdio_register registration{{range.start, range.bytes()}, UFFDIO_REGISTER_MODE_WP, 0};
  uffdio_writeprotect protection{registration.range, UFFDIO_WRITEPROTECT_MODE_WP};
  return faults && ioctl(faults.get(), UFFDIO_API, &api) == 0 &&
         ioctl(faults.get(), UFFDIO_REGISTER, &registration) == 0 &&
         ioctl(faults.get(), UFFDIO_WRITEPROTECT, &protection) == 0;
}

struct Bounds {
  uintptr_t start = 0, end = 0;
};

Bounds own_stack() {
  // The main thread's stack is known by its name, and asking for its bounds is slow.
  if (gettid() == getpid()) return {};
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {0, UINTPTR_MAX};
  void* base = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &base, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(base), reinterpret_cast<uintptr_t>(base) + size};
}

}  // namespace

WriteGuard::WriteGuard(const Vma& range, const ProcessStatus& status, bool accept_user_mode_only)
    : guarded_(status.single_threaded) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &old_signals_);
  if (guarded_) return;
  faults_ = open_userfaultfd(accept_user_mode_only);
  guarded_ = write_protect(faults_, range);
  if (!guarded_) faults_ = ipc::Fd();
}

WriteGuard::~WriteGuard() {
  faults_ = ipc::Fd();  // closing it wakes the writers, which then find the new pages
  pthread_sigmask(SIG_SETMASK, &old_signals_, nullptr);
}

bool overlaps_own_thread(const Vma& range) {
  constexpr uintptr_t kFrames = 32 << 10, kThreadControlBlock = 2560;
  // The frame is tested as well as the stack, because a coroutine runs on a stack of its own.
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto error_number = reinterpret_cast<uintptr_t>(&errno);
  const uintptr_t thread = pthread_self();
  for (const Bounds& own :
       {own_stack(), Bounds{frame - kFrames, frame + kFrames}, Bounds{error_number, error_number + sizeof errno},
        Bounds{thread, thread + kThreadControlBlock}}) {
    if (own.start < range.end && range.start < own.end) return true;
  }
  return false;
}

}  // namespace roced::lib
