#pragma once

#include "ipc/connection.h"
#include "tools/launch/daemon_log.h"
#include "tools/launch/options.h"

namespace roced::tools {

// Looks after a daemon that was started for a command: its log, its faults and its captures. Throws ipc::Error.
class OwnDaemon {
 public:
  // `host` is empty outside a cluster. The daemon's standard error is the only writer of `log`.
  OwnDaemon(std::string host, std::string socket, ipc::Fd log, FailureSummary& failures);
  OwnDaemon(const OwnDaemon&) = delete;
  OwnDaemon& operator=(const OwnDaemon&) = delete;
  ~OwnDaemon() { end_captures(); }

  // Waits until it answers. With `heed_signals`, gives false as soon as Signals holds one that asks to stop.
  bool await_ready(bool heed_signals);
  // Once it answers, sets the faults and starts the captures. `ordinal` counts the daemons that were
  // prepared before it, and `tag` names its capture if there were any.
  void prepare(const LaunchOptions& options, uint32_t ordinal = 0, const std::string& tag = "");
  void end_captures();
  DaemonLog& log() { return log_; }
  const std::string& socket() const { return socket_; }

 private:
  struct Capture {
    pid_t pid;
    ipc::Fd messages;
  };

  void start_capture(const std::string& device, const std::string& path);

  std::string host_, socket_;
  DaemonLog log_;
  std::vector<Capture> captures_;
};

// If a signal ended it, it may have had no time to say so itself.
void report_daemon_death(int log, int wait_status);

// How many frames the devices of a daemon have received. Throws ipc::Error.
uint64_t frames_received(const std::string& socket);

// The status of a run whose command gave `status`, and during which that many frames were received.
int judge_traffic(int status, uint64_t frames);

}  // namespace roced::tools
