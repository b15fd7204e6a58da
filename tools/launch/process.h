// Starting child processes, and passing signals on to them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ipc/support/fd.h"

namespace roced::tools {

using Words = std::vector<std::string>;

// Replaces this process by the command. Returns only on failure, with the shell's status for that.
int execute(Words command);

// Ends a forked child with the status that `body` gives, or with 1 after printing what it threw.
[[noreturn]] void exit_with(const std::function<int()>& body);

// Runs `body` in a child, which gets SIGTERM if this process dies.
pid_t spawn(const std::function<int()>& body);

// As a shell gives it: the status of an exit, or 128 plus the signal.
int shell_status(int wait_status);

// Reaps children that have ended, adopted ones too, until it comes to `awaited`. Gives that one's status.
std::optional<int> reap_children(pid_t awaited);

// Sends SIGTERM, unless the child has been reaped, after which its number may be another's.
void terminate_child(pid_t child);

struct Pipe {
  Pipe();
  ipc::Fd reader, writer;
};

// Waits for as long as it takes, or for `milliseconds`, and says of each descriptor whether it is readable or closed.
std::vector<bool> await_input(const std::vector<int>& fds, int milliseconds = -1);

// Blocks SIGCHLD and the signals that are meant for a command, so that they can be read from a descriptor. A spawned
// child has them as they were before.
class Signals {
 public:
  struct Arrival {
    int number;
    bool from_terminal;  // and so sent to the whole foreground process group
  };

  Signals();

  int fd() const { return fd_.get(); }
  // The next that waits, other than SIGCHLD.
  std::optional<Arrival> take();
  // Sends a child those that wait, except the terminal's, which reach it by themselves.
  void pass_to(pid_t child);
  // Takes all that wait. If one of them asks to stop, gives the shell's status for it.
  std::optional<int> take_stop();
  // Whether take_stop would give a status.
  static bool stop_is_pending();

 private:
  ipc::Fd fd_;
};

}  // namespace roced::tools
