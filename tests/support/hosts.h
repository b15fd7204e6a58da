// Hosts made of network namespaces, which vanish with the test.
#pragma once

#include <memory>

#include "tests/support/daemon.h"

namespace roced::test {

// False, after skipping the test, without the privilege to make hosts.
bool can_make_hosts();

// A shell command that runs in the background, on a host or in a guest.
class Job {
 public:
  // Whoever runs it writes to `path`.out, and then its exit status to `path`.status.
  explicit Job(std::string path, std::unique_ptr<Child> runner = nullptr)
      : path_(std::move(path)), runner_(std::move(runner)) {}
  Job(Job&&) = default;
  ~Job();

  bool done() const;
  std::string text() const;
  Output wait() const;

 private:
  std::string path_;
  std::unique_ptr<Child> runner_;
};

class Machine {
 public:
  Machine() = default;
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  virtual Job start(const std::string& script) = 0;
  // Requires that every command of the script succeed, and gives its output.
  std::string run(const std::string& script);

 protected:
  // Gives the job's name within the directory.
  std::string write_script(const std::string& script);

  TemporaryDirectory directory_;

 private:
  int jobs_ = 0;
};

class Host : public Machine {
 public:
  Host();

  // If a daemon has been started here, `roce` commands in the script go to it.
  Job start(const std::string& script) override;
  // What to put before a command to run it here.
  std::string enter() const { return "nsenter -n -t " + std::to_string(holder_.pid()) + " "; }
  // Joins two hosts with a veth pair, and brings it up.
  void plug(const std::string& name, Host& other, const std::string& other_name);
  Daemon& start_daemon(const std::string& flags, const std::string& launcher = "");
  // One of the kernel's counters, by nstat's name for it.
  uint64_t kernel_count(const std::string& name);
  // The packets counted by the nftables rule that has this comment.
  uint64_t rule_count(const std::string& comment);

  std::unique_ptr<Daemon> daemon;

 private:
  Child holder_;
};

// Runs a server and its client, requires that both succeed, and gives what both printed. The client is started again
// for as long as it finds nobody listening.
std::string run_pair(Machine& server, const std::string& serve, Machine& client, const std::string& call);

const std::string kSelfTest = ROCED_BUILD_DIR "/tools/roce-selftest";
const std::string kOverRoced = kRoce + " run -- ";

}  // namespace roced::test
