#include "lib/memory/hooks.h"

#include <linux/mman.h>
#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>

#include "lib/system/interpose.h"

extern "C" void* __curbrk;

namespace roced::lib {
namespace {

using enum MemoryChange;

constexpr uintptr_t kDontNeedLocked = 24, kGuardInstall = 102;  // newer than our headers
constexpr uintptr_t kPopulateRead = 22, kPopulateWrite = 23;

std::atomic<MemoryWatcher> watcher = nullptr;
std::atomic<bool> allocator_is_glibc = false;

template <class Pointer>
uintptr_t word(Pointer* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

uintptr_t whole_pages(uintptr_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

bool report(MemoryChange change, uintptr_t start = 0, uintptr_t bytes = UINTPTR_MAX / 2) {
  const MemoryWatcher current = watcher.load(std::memory_order_acquire);
  if (current == nullptr || bytes == 0) return false;
  // The kernel will refuse these.
  const uintptr_t end = start + whole_pages(bytes);
  if (end <= start || (start % getpagesize() != 0 && change != kAdvise)) return false;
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
  if (trial != -1) syscall(SYS_munmap, trial, bytes);
  if (trial != -1 || errno == ENOMEM || errno == EAGAIN) report(kUnmap, address, bytes);
  errno = saved;
}

// Returns false, with errno set, if the call must fail.
bool before_madvise(uintptr_t address, uintptr_t bytes, uintptr_t advice) {
  if (advice == MADV_WILLNEED || advice == kPopulateRead || advice == kPopulateWrite) return true;
  report(advice == MADV_DONTNEED || advice == kDontNeedLocked || advice == kGuardInstall ? kDiscard : kAdvise, address,
         bytes);
  if ((advice != MADV_DONTFORK && advice != MADV_DOFORK) || !report(kForkAdvice, address, bytes)) return true;
  static constexpr std::string_view kWhy =
      "roced: madvise cannot change how these registered pages are forked while the program has a thread or an "
      "io_uring that libc did not start; set ROCED_MEMORY=copy\n";
  std::ignore = write(STDERR_FILENO, kWhy.data(), kWhy.size());
  errno = EINVAL;
  return false;
}

void before_mprotect(uintptr_t address, uintptr_t bytes, uintptr_t protection) {
  if ((~protection & (PROT_READ | PROT_WRITE)) != 0) report(kProtect, address, bytes);
}

void before_brk(uintptr_t end) {
  const uintptr_t kept = whole_pages(end), now = word(__curbrk);
  if (end != 0 && kept < now) report(kUnmap, kept, now - kept);
}

void before_shmat(int id, uintptr_t address, uintptr_t flags) {
  shmid_ds segment{};
  if ((flags & SHM_REMAP) != 0 && shmctl(id, IPC_STAT, &segment) == 0)
    report(kUnmap, address - address % getpagesize(), segment.shm_segsz);
}

// remap(flags) makes the call. Pages that stay where they are keep their keys, so that is tried first.
template <class Remap>
uintptr_t remap_watched(uintptr_t address, uintptr_t old_bytes, uintptr_t new_bytes, uintptr_t flags, uintptr_t target,
                        Remap remap) {
  if ((flags & MREMAP_FIXED) != 0) report(kUnmap, target, new_bytes);
  if (new_bytes == 0 || address % getpagesize() != 0 || !report(kAdvise, address, old_bytes)) return remap(flags);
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

template <class Remap>
uintptr_t around_mremap(uintptr_t address, uintptr_t old_bytes, uintptr_t new_bytes, uintptr_t flags, uintptr_t target,
                        Remap remap) {
  const uintptr_t result = remap_watched(address, old_bytes, new_bytes, flags, target, remap);
  const uintptr_t before = whole_pages(old_bytes), after = whole_pages(new_bytes);
  if (result != UINTPTR_MAX && before != 0 && after > before) report(kGrew, result + before, after - before);
  return result;
}

// glibc's allocator unmaps by calls that cannot be stood in front of. A large block has a mapping of its own, which the
// two words before it describe.
struct OwnMapping {
  static constexpr size_t kIsMapped = 2, kFlags = 7;

  explicit OwnMapping(void* block) {
    if (block == nullptr || !allocator_is_glibc.load(std::memory_order_relaxed)) return;
    const size_t* header = static_cast<size_t*>(block) - 2;
    if ((header[1] & kIsMapped) == 0) return;
    start = word(header) - header[0];
    bytes = header[0] + (header[1] & ~kFlags);
  }

  uintptr_t start = 0, bytes = 0;
};

class HeapWatch {
 public:
  HeapWatch() = default;
  HeapWatch(const HeapWatch&) = delete;
  HeapWatch& operator=(const HeapWatch&) = delete;
  ~HeapWatch() {
    if (const uintptr_t now = word(__curbrk); now < before_ && whole_pages(now) < before_)
      report(kHeapShrank, whole_pages(now), before_ - whole_pages(now));
  }

 private:
  const uintptr_t before_ = word(__curbrk);
};

}  // namespace
}  // namespace roced::lib

using namespace roced::lib;

bool roced_watch_memory(MemoryWatcher new_watcher) {
  const auto in_one_library = [](const void* one, const void* other) {
    Dl_info first{}, second{};
    return dladdr(one, &first) != 0 && dladdr(other, &second) != 0 && first.dli_fbase == second.dli_fbase;
  };
  allocator_is_glibc = in_one_library(dlsym(RTLD_NEXT, "malloc"), dlsym(RTLD_NEXT, "gnu_get_libc_version"));
  watcher.store(new_watcher, std::memory_order_release);
  return in_one_library(dlsym(RTLD_DEFAULT, "madvise"), &watcher);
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
             if (!before_madvise(word(at), bytes, advice)) return -1)
ROCED_BEFORE(int, mprotect, (void* at, size_t bytes, int protection), (at, bytes, protection),
             before_mprotect(word(at), bytes, protection))
ROCED_BEFORE(int, pkey_mprotect, (void* at, size_t bytes, int protection, int key), (at, bytes, protection, key),
             (report(kAdvise, word(at), bytes), report(kProtect, word(at), bytes)))
ROCED_BEFORE(int, mlock, (void* at, size_t bytes), (at, bytes), report(kAdvise))
ROCED_BEFORE(int, mlock2, (void* at, size_t bytes, unsigned flags), (at, bytes, flags), report(kAdvise))
ROCED_BEFORE(int, mlockall, (int flags), (flags), report(kAdvise))
ROCED_BEFORE(int, munlock, (void* at, size_t bytes), (at, bytes), report(kAdvise, word(at), bytes))
ROCED_BEFORE(int, munlockall, (), (), report(kAdvise))
ROCED_BEFORE(int, brk, (void* end), (end), before_brk(word(end)))
ROCED_BEFORE(void*, sbrk, (intptr_t more), (more), before_brk(more < 0 ? word(__curbrk) + more : 0))
ROCED_BEFORE(void*, shmat, (int id, void* at, int flags), (id, at, flags), before_shmat(id, word(at), flags))
ROCED_BEFORE(int, shmdt, (void* at), (at), report(kUnmapSegment, word(at), 1))
ROCED_BEFORE(int, pthread_create, (void* thread, void* attributes, void* body, void* argument),
             (thread, attributes, body, argument), report(kStartThread))
ROCED_BEFORE(int, thrd_create, (void* thread, void* body, void* argument), (thread, body, argument),
             report(kStartThread))
ROCED_BEFORE(pid_t, _Fork, (), (), report(kFork))
ROCED_BEFORE(int, malloc_trim, (size_t pad), (pad), const HeapWatch heap)
// clang-format on

ROCED_DECLARE(void*, mremap, (void* at, size_t old_bytes, size_t new_bytes, int flags, ...))
void* hook_mremap(void* at, size_t old_bytes, size_t new_bytes, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  const auto remap = [&](uintptr_t how) {
    return word(next_mremap()(at, old_bytes, new_bytes, static_cast<int>(how), target));
  };
  return reinterpret_cast<void*>(around_mremap(word(at), old_bytes, new_bytes, flags, word(target), remap));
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
    case SYS_madvise: return before_madvise(a[0], a[1], flags(2)) ? call(a[3]) : -1;
    case SYS_mprotect: before_mprotect(a[0], a[1], flags(2)); break;
    case SYS_brk: before_brk(a[0]); break;
    case SYS_shmat: before_shmat(static_cast<int>(a[0]), a[1], flags(2)); break;
    case SYS_shmdt: report(kUnmapSegment, a[0], 1); break;
    case SYS_mbind:
    case SYS_munlock: report(kAdvise, a[0], a[1]); break;
    case SYS_mlock:
    case SYS_mlock2:
    case SYS_mlockall:
    case SYS_munlockall: report(kAdvise); break;
    case SYS_io_setup:
    case SYS_io_uring_setup:
    case SYS_userfaultfd: report(kPin); break;
    case SYS_clone:
    case SYS_clone3: report(kFork); break;
    default: break;
  }
  return call(a[3]);
}

// free and realloc are looked up at load and never earlier, because dlerror calls them, and a lookup from there would
// free what dlerror is still using. Blocks that are freed until then wait in a list.
static std::atomic<void (*)(void*)> next_free = nullptr;
static std::atomic<void* (*)(void*, size_t)> next_realloc = nullptr;
static std::atomic<void*> freed_early = nullptr;

[[gnu::constructor]] static void find_allocator() {
  next_realloc = reinterpret_cast<void* (*)(void*, size_t)>(dlsym(RTLD_NEXT, "realloc"));
  next_free = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_NEXT, "free"));
  for (void* block = freed_early.exchange(nullptr); block != nullptr;) {
    next_free.load()(std::exchange(block, *static_cast<void**>(block)));
  }
}

static void free_later(void* block) {
  if (block == nullptr) return;
  void*& link = *static_cast<void**>(block);
  link = freed_early;
  while (!freed_early.compare_exchange_weak(link, block)) {
  }
}

static void* realloc_early(void* block, size_t bytes) {
  void* copy = std::malloc(bytes);
  if (copy == nullptr || block == nullptr) return copy;
  std::memcpy(copy, block, std::min(bytes, malloc_usable_size(block)));
  free_later(block);
  return copy;
}

ROCED_HOOK(void, free, (void* block)) {
  const auto next = next_free.load(std::memory_order_relaxed);
  if (next == nullptr) [[unlikely]]
    return free_later(block);
  if (!allocator_is_glibc.load(std::memory_order_relaxed)) return next(block);
  if (const OwnMapping own(block); own.bytes != 0) report(kUnmap, own.start, own.bytes);
  const HeapWatch heap;
  next(block);
}

ROCED_HOOK(void*, realloc, (void* block, size_t bytes)) {
  const auto next = next_realloc.load(std::memory_order_relaxed);
  if (next == nullptr) [[unlikely]]
    return realloc_early(block, bytes);
  if (const OwnMapping own(block); own.bytes != 0 && bytes <= PTRDIFF_MAX && report(kAdvise, own.start, own.bytes)) {
    // The size that glibc will remap it to. If that is larger, it may move.
    const uintptr_t chunk = (bytes + sizeof(size_t) + 15) / 16 * 16;
    const uintptr_t needed = whole_pages(word(block) - own.start + chunk - sizeof(size_t));
    const uintptr_t kept = bytes == 0 || needed > own.bytes ? 0 : needed;
    report(kUnmap, own.start + kept, own.bytes - kept);
  }
  const HeapWatch heap;
  return next(block, bytes);
}
