#pragma once

#include <optional>

#include "ipc/support/fd.h"
#include "lib/memory/move_checks.h"

namespace roced::lib {

// A stretch of the arena, and what the pages in it had where they came from.
struct Slot {
  dev_t device = 0;
  ino_t inode = 0;
  uint64_t offset = 0;
  MappingFlags flags;
  // The private mapping that they came from, emptied and put aside. A new one in its place could not always merge with
  // its neighbours again, and then mremap would fail.
  uintptr_t original = 0;
  size_t original_bytes = 0;

  bool is_mapped_by(const Vma& vma) const;
};

// The one sparse memfd that holds the pages that this process has moved or taken from roced_alloc, and the means to
// move pages onto it and off it in place. Nothing here allocates or throws.
//
// It is cut into slots that lie far apart, so that a program that grows a mapping of one with mremap finds zeroes
// there, and not another of its buffers. A slot is used once. When they run out, or the program has closed the
// descriptor, there is a new file.
class Arena {
 public:
  static constexpr uint64_t kSlotBytes = 1ULL << 40;

  // The descriptor of a slot's file, or -1 if that is no longer open.
  int fd_of(const Slot& slot) const;
  std::optional<Slot> take_slot();
  // Frees the pages, and what is left of the original mapping.
  void discard(const Slot& slot) const;

  // Fresh pages, or null.
  void* map(const Slot& slot, size_t bytes) const;
  // Moves private pages to the slot, keeping their address and contents. Returns how many bytes were moved.
  size_t move_in(const Vma& range, Slot& slot, const ProcessStatus& status) const;
  // Makes shared pages private again. With `mirrored`, a daemon may be writing, to the file first and then to these
  // addresses, and the program must have no other thread. Returns false if some are left as they were.
  bool move_out(Vma place, Slot slot, ProcessStatus status, bool mirrored) const;
  bool read(const Vma& place, const Slot& slot, void* out) const;
  // For a forked child, which must not keep its parent's pages alive.
  void abandon();

 private:
  void* map_again(const Vma& place, const Slot& slot) const;

  int fd_ = -1;  // the number may have become the program's
  Slot next_;
};

// Maps blank private pages over others. They are given the place's protection only by `finish_private`.
bool map_private(const Vma& place, const Slot& slot);
// The same with pages of a new mapping, where the original one has none to give.
bool map_blank(const Vma& place);
void finish_private(const Vma& place, MappingFlags flags);
// Puts anonymous pages at `copy` in the place of others.
bool replace_pages(const Vma& place, void* copy, MappingFlags flags);

}  // namespace roced::lib
