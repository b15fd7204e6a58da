// Pages are replaced by raw system calls: UCX and libfabric hook the libc wrappers, and would take it for the
// program freeing its buffer.
#include "lib/memory/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "ipc/support/mapping.h"
#include "lib/memory/write_guard.h"

namespace roced::lib {
namespace {

constexpr uint64_t kArenaBytes = 1ULL << 62;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

bool map_over(const Vma& place, int flags, int fd, uint64_t offset) {
  return syscall(SYS_mmap, place.start, place.bytes(), kReadWrite, MAP_FIXED | flags, fd, offset) != -1;
}

void restore_protection(const Vma& place) {
  if (place.protection != kReadWrite) mprotect(place.address(), place.bytes(), place.protection);
}

// One call moves at most 2 GiB.
template <class Call>
bool transfer(Call call, int fd, void* memory, size_t bytes, uint64_t offset) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved = call(fd, static_cast<char*>(memory) + done, bytes - done, static_cast<off_t>(offset + done));
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

Arena::Arena(bool accept_user_mode_guard)
    : fd_(ipc::make_sealed_memory("roced-arena", kArenaBytes)), accept_user_mode_guard_(accept_user_mode_guard) {
  struct stat status {};
  if (fstat(fd_.get(), &status) != 0) ipc::throw_errno("fstat");
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

std::optional<uint64_t> Arena::take_slot() {
  if (!unused_.empty()) {
    const uint64_t slot = unused_.back();
    unused_.pop_back();
    return slot;
  }
  if (next_slot_ == kArenaBytes) return std::nullopt;
  return std::exchange(next_slot_, next_slot_ + kSlotBytes);
}

void Arena::discard(uint64_t offset, uint64_t bytes) const {
  fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(bytes));
}

bool Arena::move_in(const Vma& range, uint64_t offset) const {
  const ProcessStatus status = read_process_status();
  if (status.has_pinned_pages || overlaps_own_thread(range)) return false;
  const WriteGuard guard(range, status, accept_user_mode_guard_);
  if (!guard) return false;
  if (transfer(pwrite, fd(), range.address(), range.bytes(), offset) &&
      map_over(range, MAP_SHARED | MAP_POPULATE, fd(), offset)) {
    return true;
  }
  discard(offset, range.bytes());
  return false;
}

Arena::Restored Arena::move_out(const Vma& place) const {
  const ProcessStatus status = read_process_status();
  if (status.has_pinned_pages) return Restored::kNo;
  if (!overlaps_own_thread(place)) {
    ipc::Mapping copy = status.single_threaded ? ipc::Mapping() : ipc::Mapping::anonymous(place.bytes());
    const WriteGuard guard(place, status, accept_user_mode_guard_);
    if (status.single_threaded) {
      // With nobody to see the pages blank for a moment, they can be made in place, where they merge with their
      // neighbours into one mapping again.
      const Vma target = place;  // `place` might lie in those very pages
      const int arena = fd();
      if (!map_over(target, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) return Restored::kNo;
      const bool copied = transfer(pread, arena, target.address(), target.bytes(), target.offset);
      if (!copied) map_over(target, MAP_SHARED, arena, target.offset);
      restore_protection(target);
      return copied ? Restored::kAnonymous : Restored::kNo;
    }
    if (guard && read(place, copy.data()) && replace_pages(place, copy.data())) {
      copy.release();
      return Restored::kAnonymous;
    }
  }
  return make_copy_on_write(place) ? Restored::kStillOnArena : Restored::kNo;
}

bool Arena::make_copy_on_write(const Vma& place) const {
  if (!map_over(place, MAP_PRIVATE, fd(), place.offset)) return false;
  // Taking a private copy of every page now lets the arena's be discarded. Adding zero loses no concurrent write.
  for (uintptr_t page = place.start; page < place.end; page += page_size()) {
    __atomic_fetch_add(reinterpret_cast<volatile uint8_t*>(page), 0, __ATOMIC_RELAXED);
  }
  restore_protection(place);
  return true;
}

bool Arena::read(const Vma& place, void* out) const { return transfer(pread, fd(), out, place.bytes(), place.offset); }

std::vector<Vma> Arena::find_all_places() const {
  std::vector<Vma> places = find_vmas(0, UINTPTR_MAX);
  std::erase_if(places, [&](const Vma& vma) { return !is_shared_here(vma); });
  return places;
}

std::vector<Vma> Arena::find_places(uint64_t offset, uint64_t bytes) const {
  std::vector<Vma> places;
  for (const Vma& vma : find_all_places()) {
    if (vma.offset >= offset + bytes || vma.offset + vma.bytes() <= offset) continue;
    const uint64_t skipped = offset > vma.offset ? offset - vma.offset : 0;
    places.push_back(vma.clipped(vma.start + skipped, vma.start + std::min(vma.bytes(), offset + bytes - vma.offset)));
  }
  return places;
}

bool replace_pages(const Vma& place, void* copy) {
  if (syscall(SYS_mremap, copy, place.bytes(), place.bytes(), MREMAP_MAYMOVE | MREMAP_FIXED, place.start) == -1) {
    return false;
  }
  restore_protection(place);
  return true;
}

}  // namespace roced::lib
