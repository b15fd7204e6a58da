#pragma once

#include "lib/memory/moved_pages.h"

namespace roced::lib {

// Private copies of every page in the arena, taken just before a fork, so that the child does not share them.
// Its own records lie outside the heap, which may itself be among those pages. Nothing here allocates or throws.
class ForkSnapshot {
 public:
  ForkSnapshot() = default;
  ForkSnapshot(const ForkSnapshot&) = delete;
  ForkSnapshot& operator=(const ForkSnapshot&) = delete;

  void take(MovedPages& pages);
  // One of these follows. The child puts the copies in place, and lacks any pages that there was no memory to copy.
  void finish_in_parent();
  void finish_in_child();

 private:
  struct Record {
    Vma place;
    void* copy;
  };

  void clear();

  Record* records_ = nullptr;
  size_t count_ = 0, capacity_ = 0;
};

}  // namespace roced::lib
