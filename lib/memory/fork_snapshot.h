#pragma once

#include "ipc/support/mapping.h"
#include "lib/memory/arena.h"

namespace roced::lib {

// Private copies of every shared page, taken just before a fork, so that the child does not share them.
// Its own records lie outside the heap, which may itself be among those pages.
class ForkSnapshot {
 public:
  explicit ForkSnapshot(const Arena& arena);
  ForkSnapshot(const ForkSnapshot&) = delete;
  ForkSnapshot& operator=(const ForkSnapshot&) = delete;
  ~ForkSnapshot();

  // In the child: puts the copies in place of the shared pages.
  void adopt();

 private:
  struct Record {
    Vma place;
    void* copy;  // null if there was no memory for it
  };

  Record* records() const { return reinterpret_cast<Record*>(storage_.data()); }

  const Arena& arena_;
  ipc::Mapping storage_;
  size_t count_ = 0;
};

}  // namespace roced::lib
