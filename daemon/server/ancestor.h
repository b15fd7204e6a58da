#pragma once

#include <sys/socket.h>

#include "ipc/support/fd.h"

namespace roced::server {

// A process whose descendants may connect. One that has lost its parent counts only if this process, or a descendant,
// has adopted it (PR_SET_CHILD_SUBREAPER).
class Ancestor {
 public:
  // Each generation costs the control thread a few system calls, and any user can make a long line of them.
  static constexpr int kMostGenerations = 128;

  // Throws ipc::Error.
  explicit Ancestor(pid_t pid);

  pid_t pid() const { return pid_; }
  // False if /proc is that of another PID namespace, where numbers name other processes.
  bool is_visible() const { return static_cast<bool>(folder_); }
  // Whether a socket's peer is this process or descends from it. False if /proc does not show that.
  bool has_descendant(const ucred& peer) const;

 private:
  pid_t pid_;
  ipc::Fd folder_;
};

}  // namespace roced::server
