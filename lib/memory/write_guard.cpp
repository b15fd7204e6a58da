#include "lib/memory/write_guard.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "lib/system/single_threaded.h"

namespace roced::lib {
namespace {

ipc::Fd open_userfaultfd() {
  const auto by_call = [](int flags) { return ipc::Fd(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | flags))); };
  if (ipc::Fd fd = by_call(0)) return fd;
  if (const ipc::Fd device{open("/dev/userfaultfd", O_RDWR | O_CLOEXEC)}) {
    if (ipc::Fd fd{ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC)}) return fd;
  }
  return by_call(UFFD_USER_MODE_ONLY);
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

}  // namespace

WriteGuard::WriteGuard(const Vma& range) : guarded_(is_single_threaded()) {
  if (guarded_) return;
  faults_ = open_userfaultfd();
  guarded_ = write_protect(faults_, range);
  if (!guarded_) faults_ = ipc::Fd();
}

bool overlaps_own_thread(uintptr_t start, uintptr_t end) {
  // Wider than the frames of this library, and than what glibc keeps at a thread's address.
  constexpr uintptr_t kFrames = 32 << 10, kThreadControlBlock = 2560;
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto error_number = reinterpret_cast<uintptr_t>(&errno);
  const uintptr_t thread = pthread_self();
  const auto overlaps = [&](uintptr_t from, uintptr_t to) { return from < end && start < to; };
  return overlaps(frame - kFrames, frame + kFrames) || overlaps(error_number, error_number + sizeof errno) ||
         overlaps(thread, thread + kThreadControlBlock);
}

}  // namespace roced::lib
