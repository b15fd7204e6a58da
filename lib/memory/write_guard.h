#pragma once

#include <csignal>

#include "ipc/support/fd.h"
#include "lib/memory/move_checks.h"

namespace roced::lib {

// Keeps the program from writing to a range while its pages are copied and replaced. Signals are blocked, and other
// threads that write are put to sleep by userfaultfd until the guard ends.
//
// The guarding thread must not write to the range itself, and so must not allocate while the guard lasts.
class WriteGuard {
 public:
  // An ordinary user's userfaultfd holds back only user-mode writes: a system call that writes to the range would
  // fail with EFAULT. Only ROCED_MEMORY=move moves the pages of a program with threads.
  WriteGuard(const Vma& range, const ProcessStatus& status);
  WriteGuard(const WriteGuard&) = delete;
  WriteGuard& operator=(const WriteGuard&) = delete;
  ~WriteGuard();

  // False if other threads could not be held back.
  explicit operator bool() const { return guarded_; }

 private:
  sigset_t old_signals_{};
  ipc::Fd faults_;
  bool guarded_;
};

}  // namespace roced::lib
