#pragma once

#include <sys/syscall.h>

#include <csignal>

#include "lib/memory/engine/raw_system.h"

namespace roced::lib {

// Keeps signal handlers from running on this thread, since one may call fork or munmap, which take our locks. It goes
// round libc, because a thread that is ending may no longer call what a sanitizer stands in front of.
class BlockedSignals {
 public:
  BlockedSignals() {
    const uint64_t all = UINT64_MAX;
    raw_call(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before_, sizeof all);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_); }

 private:
  uint64_t before_ = 0;
};

}  // namespace roced::lib
