// Pages are replaced by raw system calls: UCX and libfabric hook the libc wrappers, and would take it for the
// program freeing its buffer.
#include "lib/memory/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "ipc/rings.h"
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

uintptr_t reserve(uintptr_t address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0);
  return std::max(syscall(SYS_mmap, address, bytes, PROT_NONE, flags, -1, 0), 0L);
}

bool remap(uintptr_t from, size_t bytes, uintptr_t to) {
  return syscall(SYS_mremap, from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

// Volatile, so that it is no call that a sanitizer would check: the program's pages may hold its red zones.
void copy_words(void* to, const void* from, size_t bytes) {
  auto* target = static_cast<volatile uint64_t*>(to);
  const auto* source = static_cast<const volatile uint64_t*>(from);
  for (size_t word = 0; word < bytes / sizeof(uint64_t); word++) target[word] = source[word];
}

// A write of the daemon's that the copy has overwritten shows as a difference. One that comes after a word has been
// found equal goes to both places.
void catch_up(void* to, const void* from, size_t bytes) {
  auto* target = static_cast<volatile uint64_t*>(to);
  const auto* source = static_cast<const volatile uint64_t*>(from);
  ipc::full_fence();
  for (size_t word = 0; word < bytes / sizeof(uint64_t); word++) {
    while (target[word] != source[word]) {
      target[word] = source[word];
      ipc::full_fence();
    }
  }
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
    next_ = {status.st_dev, status.st_ino, 0, {}, 0, 0};
  }
  const Slot slot = next_;
  next_.offset += kSlotBytes;
  return slot;
}

void Arena::discard(const Slot& slot) const {
  fallocate(fd_of(slot), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(slot.offset), kSlotBytes);
  if (slot.original != 0) syscall(SYS_munmap, slot.original, slot.original_bytes);
}

void* Arena::map(const Slot& slot, size_t bytes) const {
  void* memory = map_raw(0, bytes, MAP_SHARED, fd_of(slot), slot.offset);
  if (memory != nullptr) syscall(SYS_madvise, memory, bytes, MADV_DONTFORK);
  return memory;
}

size_t Arena::move_in(const Vma& range, Slot& slot, const ProcessStatus& status) const {
  const int fd = fd_of(slot);
  // Another thread could find the place empty.
  slot.original = status.single_threaded ? reserve(0, range.bytes()) : 0;
  slot.original_bytes = slot.original != 0 ? range.bytes() : 0;
  const uintptr_t original = slot.original;
  size_t done = 0;
  while (done < range.bytes()) {
    const Vma step = range.clipped(range.start + done, range.start + done + kStepBytes);
    const WriteGuard guard(step, status);
    const uint64_t offset = slot.offset + done;
    if (!guard || syscall(SYS_pwrite64, fd, step.start, step.bytes(), offset) != static_cast<long>(step.bytes()) ||
        (original != 0 && !remap(step.start, step.bytes(), original + done))) {
      break;
    }
    if (map_raw(step.start, step.bytes(), MAP_FIXED | MAP_SHARED | MAP_POPULATE, fd, offset) == nullptr) {
      if (original != 0 && remap(original + done, step.bytes(), step.start)) reserve(original + done, step.bytes());
      break;
    }
    if (original != 0) syscall(SYS_madvise, original + done, step.bytes(), MADV_DONTNEED);
    done += step.bytes();
  }
  // A child that no fork handler has prepared must lack these pages, not share them. And MADV_DONTNEED would leave
  // their bytes as they are, so if it comes by a raw system call the lock makes it fail.
  syscall(SYS_madvise, range.start, done, MADV_DONTFORK);
  syscall(SYS_mlock2, range.start, done, MLOCK_ONFAULT);
  return done;
}

// A second view of the pages, which stays when the first is replaced.
void* Arena::map_again(const Vma& place, const Slot& slot) const {
  if (const int fd = fd_of(slot); fd >= 0) return map_raw(0, place.bytes(), MAP_SHARED, fd, place.offset);
  syscall(SYS_munlock, place.start, place.bytes());
  const long view = syscall(SYS_mremap, place.start, 0, place.bytes(), MREMAP_MAYMOVE, 0);
  return view != -1 && syscall(SYS_mprotect, view, place.bytes(), kReadWrite) == 0 ? reinterpret_cast<void*>(view)
                                                                                   : nullptr;
}

// The arguments are copies, since the originals might lie in the very pages that are blank for a moment.
bool Arena::move_out(Vma place, Slot slot, ProcessStatus status, bool mirrored) const {
  const MappingFlags flags = slot.flags;
  const bool alone = status.single_threaded;
  auto* view = static_cast<uint8_t*>(map_again(place, slot));
  if (view == nullptr) return false;
  size_t done = 0;
  while (done < place.bytes()) {
    const Vma step = place.clipped(place.start + done, place.start + done + kStepBytes);
    uint8_t* from = view + done;
    const WriteGuard guard(step, status);
    if (!guard) break;
    if (alone) {
      // Nobody is there to see the pages blank.
      if (!map_private(step, slot)) break;
      syscall(SYS_madvise, step.start, step.bytes(), MADV_POPULATE_WRITE);
      copy_words(step.address(), from, step.bytes());
      if (mirrored) catch_up(step.address(), from, step.bytes());
    } else {
      void* copy = map_raw(0, step.bytes(), MAP_PRIVATE | MAP_ANONYMOUS);
      if (copy == nullptr) break;
      copy_words(copy, from, step.bytes());
      if (!replace_pages(step, copy, flags)) {
        syscall(SYS_munmap, copy, step.bytes());
        break;
      }
    }
    if (!mirrored) syscall(SYS_madvise, from, step.bytes(), MADV_REMOVE);
    done += step.bytes();
  }
  if (alone) finish_private(place.clipped(place.start, place.start + done), flags);
  syscall(SYS_munmap, view, place.bytes());
  return done == place.bytes();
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
  copy_words(out, place.address(), place.bytes());
  return true;
}

void Arena::abandon() {
  if (fd_of(next_) >= 0) close(fd_);
  fd_ = -1;
}

bool map_blank(const Vma& place) {
  return map_raw(place.start, place.bytes(), MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS) != nullptr;
}

bool map_private(const Vma& place, const Slot& slot) {
  const uint64_t offset = place.offset - slot.offset;
  if (offset + place.bytes() > slot.original_bytes) return map_blank(place);
  if (!remap(slot.original + offset, place.bytes(), place.start)) return false;
  reserve(slot.original + offset, place.bytes());  // so that nothing of the program's is mapped there
  return true;
}

void finish_private(const Vma& place, MappingFlags flags) {
  if (flags.dont_fork) syscall(SYS_madvise, place.start, place.bytes(), MADV_DONTFORK);
  if (place.protection != kReadWrite) syscall(SYS_mprotect, place.start, place.bytes(), place.protection);
}

bool replace_pages(const Vma& place, void* copy, MappingFlags flags) {
  if (!remap(reinterpret_cast<uintptr_t>(copy), place.bytes(), place.start)) return false;
  finish_private(place, flags);
  return true;
}

}  // namespace roced::lib
