#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "tests/support/common.h"

namespace roced::test {

const std::string kRoced = ROCED_BUILD_DIR "/daemon/roced", kRoce = ROCED_BUILD_DIR "/tools/roce";
const std::string kRunPair = ROCED_SOURCE_DIR "/scripts/run-pair";
constexpr uid_t kNobody = 65534;

// A daemon on a socket of its own. Devices opened after it starts, or after `use`, are its devices.
//
// Two variables repeat a suite under other conditions. ROCED_TEST_DAEMON names a program to start in place of kRoced.
// ROCED_TEST_WORKERS is the number of workers of the shared daemons, and of those whose flags do not say.
class Daemon {
 public:
  explicit Daemon(const std::string& flags = "", const std::string& program = kRoced);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon();

  // Daemons that tests share. The second is null, and the test skipped, if there are not two cores.
  static Daemon& with_one_worker();
  static Daemon* with_workers(int count);

  void use() const;
  pid_t pid() const { return pid_; }
  std::string socket() const { return directory_ / "roced.sock"; }
  // Sends the signal and gives the wait status.
  int stop(int signal);

  // Has a daemon take over that has this one's flags and `more`, and `launcher` before its command. Gives that one's
  // log, and 0 if it has taken over, or else its wait status.
  Output take_over(const std::string& more = "", const std::string& launcher = "");
  // Runs `roce ARGUMENTS` against it.
  Output roce(const std::string& arguments) const;
  // A number from `roce status --json`, by its JSON pointer. Where ROCED_TEST_WORKERS has replaced a lone worker, the
  // counters of worker 0 are those of all.
  uint64_t count(const std::string& pointer) const;
  // The sum of a counter over the workers.
  uint64_t total(const std::string& counter) const;
  std::string log() const;
  bool logs(const std::string& text) const;

 private:
  TemporaryDirectory directory_;
  std::string command_;
  bool workers_replaced_;
  pid_t pid_;
};

// "--cores A,B", or nothing after skipping the test.
std::optional<std::string> need_two_cores();

// Waits, for long enough that only a fault runs out of time.
bool eventually(const std::function<bool()>& condition);

// A forked child that runs `body` and exits with 0 if it returns true. It is killed if it is still there at the end.
class Child {
 public:
  explicit Child(const std::function<bool()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  bool succeeded();

 private:
  pid_t pid_;
};

// For a child: gives up root, if it has it.
void become_ordinary_user();

}  // namespace roced::test
