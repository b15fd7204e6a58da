#pragma once

#include <optional>

#include "ipc/support/fd.h"
#include "lib/memory/process_maps.h"

namespace roced::lib {

// The one sparse memfd that holds every page this process shares with daemons, and the means to move pages onto it
// and off it in place.
//
// It is cut into slots that lie far apart, so that a program that grows a moved mapping with mremap finds zeroes
// there, and not another of its buffers.
class Arena {
 public:
  static constexpr uint64_t kSlotBytes = 1ULL << 40;

  enum class Restored { kNo, kAnonymous, kStillOnArena };

  // Throws ipc::Error.
  explicit Arena(bool accept_user_mode_guard);

  int fd() const { return fd_.get(); }
  bool is_shared_here(const Vma& vma) const { return vma.shared && vma.inode == inode_ && vma.device == device_; }

  // A slot is named by its offset, and starts as zeroes.
  std::optional<uint64_t> take_slot();
  void give_back(uint64_t slot) { unused_.push_back(slot); }
  // Frees the pages. Private copies of them are not affected.
  void discard(uint64_t offset, uint64_t bytes) const;

  // Moves private pages to `offset`, keeping their address and contents. Does nothing, and returns false, unless
  // that can be done without losing a write.
  bool move_in(const Vma& range, uint64_t offset) const;
  // Makes shared pages private again. With kStillOnArena they are copy-on-write pages of the slot, which therefore
  // must not be used again.
  Restored move_out(const Vma& place) const;

  // Where the program has these bytes of the arena mapped, which may be nowhere, or not where they were put.
  std::vector<Vma> find_places(uint64_t offset, uint64_t bytes) const;
  std::vector<Vma> find_all_places() const;
  bool read(const Vma& place, void* out) const;
  // Replaces a place by a copy-on-write view of itself, which is atomic and so needs no guard.
  bool make_copy_on_write(const Vma& place) const;

 private:
  ipc::Fd fd_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  bool accept_user_mode_guard_;
  uint64_t next_slot_ = 0;
  std::vector<uint64_t> unused_;
};

// Puts anonymous pages at `copy` in the place of others, with their protection.
bool replace_pages(const Vma& place, void* copy);

}  // namespace roced::lib
