#include "lib/memory/hooks.h"

#include <gnu/lib-names.h>
#include <linux/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>

#include "lib/memory/engine/raw_system.h"
#include "lib/memory/libc_calls.h"
#include "lib/system/interpose.h"

extern "C" void* __curbrk;

namespace roced::lib {
namespace {

using enum MemoryChange;

constexpr uintptr_t kDontNeedLocked = 24, kGuardInstall = 102;  // newer than our headers

std::atomic<MemoryWatcher> watcher = nullptr;

template <class Pointer>
uintptr_t word(Pointer* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

uintptr_t whole_pages(uintptr_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

bool report(MemoryChange change, uintptr_t start, uintptr_t bytes) {
  const MemoryWatcher current = watcher.load(std::memory_order_acquire);
  if (current == nullptr) return false;
  // The kernel will refuse these.
  const uintptr_t end = start + whole_pages(bytes);
  if (end <= start || start % getpagesize() != 0) return false;
  const int saved = errno;
  const bool registered = current(change, start, end);
  errno = saved;
  return registered;
}

void before_mmap(uintptr_t address, uintptr_t bytes, int protection, int flags, int fd, off_t offset) {
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != MAP_FIXED || !report(kNone, address, bytes)) return;
  // A call that is going to be refused must cost no key its pages, so it is tried elsewhere first.
  const int saved = errno;
  const long trial = syscall(SYS_mmap, 0, bytes, protection, flags & ~(MAP_FIXED | MAP_POPULATE), fd, offset);
  if (trial != -1) raw_call(SYS_munmap, trial, bytes);
  if (trial != -1 || errno == ENOMEM || errno == EAGAIN) report(kUnmap, address, bytes);
  errno = saved;
}

void before_madvise(uintptr_t address, uintptr_t bytes, uintptr_t advice) {
  if (advice == MADV_DONTNEED || advice == kDontNeedLocked || advice == kGuardInstall) report(kDiscard, address, bytes);
}

void before_brk(uintptr_t end) {
  const uintptr_t kept = whole_pages(end), now = word(__curbrk);
  if (end != 0 && kept < now) report(kUnmap, kept, now - kept);
}

void before_sbrk(intptr_t more) { before_brk(more < 0 ? word(__curbrk) + more : 0); }

void before_shmat(int id, uintptr_t address, uintptr_t flags) {
  shmid_ds segment{};
  if ((flags & SHM_REMAP) != 0 && shmctl(id, IPC_STAT, &segment) == 0)
    report(kUnmap, address - address % getpagesize(), segment.shm_segsz);
}

// remap(flags) makes the call. Pages that stay where they are keep their keys, so that is tried first.
template <class Remap>
uintptr_t around_mremap(uintptr_t address, uintptr_t old_bytes, uintptr_t new_bytes, uintptr_t flags, uintptr_t target,
                        Remap remap) {
  if ((flags & MREMAP_FIXED) != 0) report(kUnmap, target, new_bytes);
  if (new_bytes == 0 || !report(kNone, address, old_bytes)) return remap(flags);
  const uintptr_t before = whole_pages(old_bytes), after = whole_pages(new_bytes);
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) {
    if (after < before) report(kUnmap, address + after, before - after);
    const int saved = errno;
    const uintptr_t result = remap(flags & ~MREMAP_MAYMOVE);
    if (result == address || (flags & MREMAP_MAYMOVE) == 0 || errno != ENOMEM) return result;
    errno = saved;
  }
  report(kUnmap, address, old_bytes);
  return remap(flags);
}

using Mremap = void* (*)(void*, size_t, size_t, int, ...);

void* watched_mremap(Mremap next, void* at, size_t old_bytes, size_t new_bytes, int flags, void* target) {
  const auto remap = [&](uintptr_t how) { return word(next(at, old_bytes, new_bytes, static_cast<int>(how), target)); };
  return reinterpret_cast<void*>(around_mremap(word(at), old_bytes, new_bytes, flags, word(target), remap));
}

// libc's own calls go on to libc's own functions. What else has been preloaded does not expect them, and might
// allocate.
struct {
  int (*munmap)(void*, size_t);
  void* (*mmap)(void*, size_t, int, int, int, off_t);
  Mremap mremap;
  int (*madvise)(void*, size_t, int);
  void* (*sbrk)(intptr_t);
} libc;

int munmap_for_libc(void* at, size_t bytes) {
  report(kUnmap, word(at), bytes);
  return libc.munmap(at, bytes);
}

void* mmap_for_libc(void* at, size_t bytes, int protection, int flags, int fd, off_t offset) {
  before_mmap(word(at), bytes, protection, flags, fd, offset);
  return libc.mmap(at, bytes, protection, flags, fd, offset);
}

// It never names a target.
void* mremap_for_libc(void* at, size_t old_bytes, size_t new_bytes, int flags) {
  return watched_mremap(libc.mremap, at, old_bytes, new_bytes, flags, nullptr);
}

int madvise_for_libc(void* at, size_t bytes, int advice) {
  before_madvise(word(at), bytes, advice);
  return libc.madvise(at, bytes, advice);
}

void* sbrk_for_libc(intptr_t more) {
  before_sbrk(more);
  return libc.sbrk(more);
}

bool watch_libc() {
  void* library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&]<class Function>(const char* name, Function& function, auto replacement) {
    void* address = dlsym(library, name);
    function = reinterpret_cast<Function>(address);
    return Redirection{address, reinterpret_cast<void*>(replacement)};
  };
  return library != nullptr &&
         redirect_libc_calls(
             std::array{find("munmap", libc.munmap, munmap_for_libc), find("mmap", libc.mmap, mmap_for_libc),
                        find("mremap", libc.mremap, mremap_for_libc), find("madvise", libc.madvise, madvise_for_libc),
                        find("sbrk", libc.sbrk, sbrk_for_libc)});
}

}  // namespace
}  // namespace roced::lib

using namespace roced::lib;

bool roced_watch_memory(MemoryWatcher new_watcher) {
  static bool watches_libc = false;
  if (watcher.exchange(new_watcher) == nullptr) watches_libc = watch_libc();
  return watches_libc;
}

// Declares a hook, and next_NAME() for the call that it hides. That is looked up at load, unless it is needed even
// earlier, because looking up takes the loader's lock, and a hook may be called with any other lock held.
#define ROCED_DECLARE(Result, name, parameters)                                                   \
  extern "C" __attribute__((visibility("default"))) Result hook_##name parameters __asm__(#name); \
  static auto next_##name() { return ROCED_NEXT(name); }                                          \
  [[gnu::constructor]] static void find_##name() { next_##name(); }

// A hook that runs `before` and then the call that it hides.
#define ROCED_BEFORE(Result, name, parameters, arguments, before) \
  ROCED_DECLARE(Result, name, parameters)                         \
  Result hook_##name parameters {                                 \
    before;                                                       \
    return next_##name() arguments;                               \
  }

// clang-format off
ROCED_BEFORE(void*, mmap, (void* at, size_t bytes, int protection, int flags, int fd, off_t offset),
             (at, bytes, protection, flags, fd, offset), before_mmap(word(at), bytes, protection, flags, fd, offset))
ROCED_BEFORE(void*, mmap64, (void* at, size_t bytes, int protection, int flags, int fd, off64_t offset),
             (at, bytes, protection, flags, fd, offset), before_mmap(word(at), bytes, protection, flags, fd, offset))
ROCED_BEFORE(int, munmap, (void* at, size_t bytes), (at, bytes), report(kUnmap, word(at), bytes))
ROCED_BEFORE(int, madvise, (void* at, size_t bytes, int advice), (at, bytes, advice),
             before_madvise(word(at), bytes, advice))
ROCED_BEFORE(int, brk, (void* end), (end), before_brk(word(end)))
ROCED_BEFORE(void*, sbrk, (intptr_t more), (more), before_sbrk(more))
ROCED_BEFORE(void*, shmat, (int id, void* at, int flags), (id, at, flags), before_shmat(id, word(at), flags))
ROCED_BEFORE(int, shmdt, (void* at), (at), report(kUnmapSegment, word(at), 1))
// clang-format on

ROCED_DECLARE(void*, mremap, (void* at, size_t old_bytes, size_t new_bytes, int flags, ...))
void* hook_mremap(void* at, size_t old_bytes, size_t new_bytes, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return watched_mremap(next_mremap(), at, old_bytes, new_bytes, flags, target);
}

ROCED_DECLARE(long, syscall, (long number, ...))
long hook_syscall(long number, ...) {
  va_list rest;
  va_start(rest, number);
  uintptr_t a[6];  // as many as any call has, which is also what libc reads
  for (uintptr_t& argument : a) argument = va_arg(rest, uintptr_t);
  va_end(rest);
  const auto call = [&](uintptr_t fourth) { return next_syscall()(number, a[0], a[1], a[2], fourth, a[4], a[5]); };
  const auto flags = [&](int index) { return static_cast<int>(a[index]); };
  switch (number) {
    case SYS_mremap: return static_cast<long>(around_mremap(a[0], a[1], a[2], flags(3), a[4], call));
    case SYS_mmap: before_mmap(a[0], a[1], flags(2), flags(3), flags(4), a[5]); break;
    case SYS_munmap: report(kUnmap, a[0], a[1]); break;
    case SYS_madvise: before_madvise(a[0], a[1], flags(2)); break;
    case SYS_brk: before_brk(a[0]); break;
    case SYS_shmat: before_shmat(static_cast<int>(a[0]), a[1], flags(2)); break;
    case SYS_shmdt: report(kUnmapSegment, a[0], 1); break;
    default: break;
  }
  return call(a[3]);
}
