#pragma once

#include "ipc/support/fd.h"
#include "lib/memory/process_maps.h"

namespace roced::lib {

// Keeps the program from writing to a range while its pages are copied and replaced. Other threads that write are put
// to sleep by userfaultfd until the guard ends.
//
// The guarding thread must not write to the range itself, and so must not allocate or take a signal meanwhile.
class WriteGuard {
 public:
  // An ordinary user's userfaultfd holds back only user-mode writes: a system call that writes to the range would
  // fail with EFAULT.
  explicit WriteGuard(const Vma& range);

  // False if other threads could not be held back.
  explicit operator bool() const { return guarded_; }

 private:
  ipc::Fd faults_;  // closing it wakes the writers, which then find the new pages
  bool guarded_;
};

// Whether the range holds what the calling thread cannot avoid writing: its stack or its thread-local storage.
bool overlaps_own_thread(uintptr_t start, uintptr_t end);

}  // namespace roced::lib
