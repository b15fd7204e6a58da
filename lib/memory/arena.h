#pragma once

#include <optional>

#include "ipc/support/fd.h"
#include "lib/memory/process_maps.h"

namespace roced::lib {

// A stretch of the arena.
struct Slot {
  dev_t device = 0;
  ino_t inode = 0;
  uint64_t offset = 0;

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
  // Frees the pages.
  void discard(const Slot& slot) const;

  // Fresh pages, or null.
  void* map(const Slot& slot, size_t bytes) const;
  // Moves private pages to the slot, keeping their address and contents. Returns how many bytes were moved.
  size_t move_in(const Vma& range, const Slot& slot) const;
  // Makes shared pages private again. Returns false if some are left as they were.
  bool move_out(const Vma& place, const Slot& slot) const;
  bool read(const Vma& place, const Slot& slot, void* out) const;
  // For a forked child, which must not keep its parent's pages alive.
  void abandon();

 private:
  int fd_ = -1;  // the number may have become the program's
  Slot next_;
};

// These two put private pages in the place of others, with the same protection: blank ones, or those at `copy`.
void map_blank(const Vma& place);
bool replace_pages(const Vma& place, void* copy);

}  // namespace roced::lib
