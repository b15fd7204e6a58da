#include "lib/memory/fork_snapshot.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <span>

namespace roced::lib {
namespace {

void* map_anywhere(size_t bytes) {
  const long memory = syscall(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == -1 ? nullptr : reinterpret_cast<void*>(memory);
}

}  // namespace

void ForkSnapshot::take(MovedPages& pages) {
  const auto for_each_place = [&](auto visit) {
    pages.extents().for_each(0, UINTPTR_MAX, [&](const Extent& extent) {
      if (extent.kind == Extent::kFreed) return;
      for_each_place_of(extent, [&](const Vma& place) { return visit(place, extent.slot), true; });
    });
  };
  for_each_place([&](const Vma& /*place*/, const Slot& /*slot*/) { capacity_++; });
  records_ = capacity_ == 0 ? nullptr : static_cast<Record*>(map_anywhere(capacity_ * sizeof(Record)));
  if (records_ == nullptr) return clear();
  for_each_place([&](const Vma& place, const Slot& slot) {
    void* copy = count_ < capacity_ ? map_anywhere(place.bytes()) : nullptr;
    if (copy == nullptr) return;
    if (!pages.arena().read(place, slot, copy)) return void(syscall(SYS_munmap, copy, place.bytes()));
    // libc may touch the pages in the child before the copies are in place.
    syscall(SYS_madvise, place.start, place.bytes(), MADV_DOFORK);
    records_[count_++] = {place, copy};
  });
}

void ForkSnapshot::finish_in_parent() {
  for (const Record& record : std::span(records_, count_)) {
    syscall(SYS_madvise, record.place.start, record.place.bytes(), MADV_DONTFORK);
    syscall(SYS_munmap, record.copy, record.place.bytes());
  }
  clear();
}

void ForkSnapshot::finish_in_child() {
  for (const Record& record : std::span(records_, count_)) {
    if (!replace_pages(record.place, record.copy)) syscall(SYS_munmap, record.place.start, record.place.bytes());
  }
  clear();
}

void ForkSnapshot::clear() {
  if (records_ != nullptr) syscall(SYS_munmap, records_, capacity_ * sizeof(Record));
  records_ = nullptr;
  count_ = capacity_ = 0;
}

}  // namespace roced::lib
