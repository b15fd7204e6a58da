// Pages are replaced by raw system calls: UCX and libfabric hook the libc wrappers, and would take it for the
// program freeing its buffer.
#include "lib/memory/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/memory/write_guard.h"

namespace roced::lib {
namespace {

constexpr uint64_t kArenaBytes = 1ULL << 62;
// Pages move in steps of this, so that only so much is ever held twice.
constexpr size_t kStepBytes = 2 << 20;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

void* map_raw(uintptr_t address, size_t bytes, int flags, int fd = -1, uint64_t offset = 0) {
  const long result = syscall(SYS_mmap, address, bytes, kReadWrite, flags, fd, offset);
  return result == -1 ? nullptr : reinterpret_cast<void*>(result);
}

// Volatile, so that it is no call that a sanitizer would check: the program's pages may hold its red zones.
void copy_pages(void* to, const void* from, size_t bytes) {
  auto* target = static_cast<volatile uint64_t*>(to);
  const auto* source = static_cast<const volatile uint64_t*>(from);
  for (size_t word = 0; word < bytes / sizeof(uint64_t); word++) target[word] = source[word];
}

}  // namespace

bool Slot::is_mapped_by(const Vma& vma) const {
  return vma.shared && vma.inode == inode && vma.device == device && vma.offset - offset < Arena::kSlotBytes;
}

int Arena::fd_of(const Slot& slot) const {
  struct stat status {};
  return fd_ >= 0 && fstat(fd_, &status) == 0 && status.st_ino == slot.inode && status.st_dev == slot.device ? fd_ : -1;
}

std::optional<Slot> Arena::take_slot() {
  const bool open = fd_of(next_) >= 0;
  if (!open || next_.offset == kArenaBytes) {
    // Growing a file past this limit raises SIGXFSZ instead of failing.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kArenaBytes) return std::nullopt;
    const int fd = memfd_create("roced-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    struct stat status {};
    if (fd < 0 || ftruncate(fd, kArenaBytes) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 || fstat(fd, &status) != 0) {
      if (fd >= 0) close(fd);
      return std::nullopt;
    }
    if (open) close(fd_);
    fd_ = fd;
    next_ = {status.st_dev, status.st_ino, 0};
  }
  const Slot slot = next_;
  next_.offset += kSlotBytes;
  return slot;
}

void Arena::discard(const Slot& slot) const {
  fallocate(fd_of(slot), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(slot.offset), kSlotBytes);
}

void* Arena::map(const Slot& slot, size_t bytes) const {
  void* memory = map_raw(0, bytes, MAP_SHARED, fd_of(slot), slot.offset);
  if (memory != nullptr) syscall(SYS_madvise, memory, bytes, MADV_DONTFORK);
  return memory;
}

size_t Arena::move_in(const Vma& range, const Slot& slot) const {
  const int fd = fd_of(slot);
  size_t done = 0;
  while (done < range.bytes()) {
    const Vma step = range.clipped(range.start + done, range.start + done + kStepBytes);
    const WriteGuard guard(step);
    const uint64_t offset = slot.offset + done;
    if (!guard || syscall(SYS_pwrite64, fd, step.start, step.bytes(), offset) != static_cast<long>(step.bytes()) ||
        map_raw(step.start, step.bytes(), MAP_FIXED | MAP_SHARED | MAP_POPULATE, fd, offset) == nullptr) {
      break;
    }
    done += step.bytes();
  }
  // A child that no fork handler has prepared must lack these pages, not share them.
  syscall(SYS_madvise, range.start, done, MADV_DONTFORK);
  return done;
}

bool Arena::move_out(const Vma& place, const Slot& slot) const {
  for (uintptr_t at = place.start; at < place.end; at += kStepBytes) {
    const Vma step = place.clipped(at, at + kStepBytes);
    const WriteGuard guard(step);
    void* copy = guard ? map_raw(0, step.bytes(), MAP_PRIVATE | MAP_ANONYMOUS) : nullptr;
    if (copy == nullptr) return false;
    if (!read(step, slot, copy) || !replace_pages(step, copy)) {
      syscall(SYS_munmap, copy, step.bytes());
      return false;
    }
    fallocate(fd_of(slot), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(step.offset),
              static_cast<off_t>(step.bytes()));
  }
  return true;
}

bool Arena::read(const Vma& place, const Slot& slot, void* out) const {
  if (const int fd = fd_of(slot); fd >= 0) {
    // Unlike a mapping, this makes no pages for the holes. One call reads at most 2 GiB.
    for (size_t done = 0; done < place.bytes();) {
      const long read =
          syscall(SYS_pread64, fd, static_cast<char*>(out) + done, place.bytes() - done, place.offset + done);
      if (read <= 0) return false;
      done += read;
    }
    return true;
  }
  if ((place.protection & PROT_READ) == 0) return false;
  copy_pages(out, place.address(), place.bytes());
  return true;
}

void Arena::abandon() {
  if (fd_of(next_) >= 0) close(fd_);
  fd_ = -1;
}

void map_blank(const Vma& place) {
  syscall(SYS_mmap, place.start, place.bytes(), place.protection, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool replace_pages(const Vma& place, void* copy) {
  if (place.protection != kReadWrite) syscall(SYS_mprotect, copy, place.bytes(), place.protection);
  return syscall(SYS_mremap, copy, place.bytes(), place.bytes(), MREMAP_MAYMOVE | MREMAP_FIXED, place.start) != -1;
}

}  // namespace roced::lib
