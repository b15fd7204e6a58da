#include "lib/memory/own_process.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include <atomic>

#include "lib/memory/process_maps.h"

namespace roced::lib {

// A process that has changed its user is not dumpable, and then only root may open this file. So it is dumpable for
// the length of one call. That is not done for a set-user-id program, whose user could attach to it in that moment.
ipc::Fd open_own_memory() {
  const auto open_it = [] { return ipc::Fd(open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)); };
  if (ipc::Fd memory = open_it(); memory || errno != EACCES || getauxval(AT_SECURE) != 0) return memory;
  // Two threads must not take each other's moment for the program's own setting.
  static std::atomic<pid_t> busy = 0;
  while (busy.exchange(getpid()) == getpid()) sched_yield();
  const bool was_dumpable = prctl(PR_GET_DUMPABLE) == 1;
  prctl(PR_SET_DUMPABLE, 1);
  ipc::Fd memory = open_it();
  if (!was_dumpable) prctl(PR_SET_DUMPABLE, 0);
  busy = 0;
  return memory;
}

ipc::Fd open_own_maps() { return ipc::Fd(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)); }

uint64_t guard_page() {
  // Between where programs and where libraries are usually loaded.
  constexpr uint64_t kLowest = 1ULL << 44, kSpan = 1ULL << 45;
  static std::atomic<uint64_t> guard = 0;
  // A child lacks its parent's.
  unsigned char resident = 0;
  if (const uint64_t known = guard; known != 0 && mincore(reinterpret_cast<void*>(known), 1, &resident) == 0)
    return known;
  uint64_t bits = 0;
  if (getrandom(&bits, sizeof bits, 0) != sizeof bits) return 0;
  void* wanted = reinterpret_cast<void*>(page_floor(kLowest + bits % kSpan));
  void* page = mmap(wanted, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == wanted && madvise(page, page_size(), MADV_DONTFORK) == 0) return guard = reinterpret_cast<uint64_t>(page);
  if (page != MAP_FAILED) munmap(page, page_size());
  return 0;
}

}  // namespace roced::lib
