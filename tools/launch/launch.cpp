#include "tools/launch/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "tools/launch/environment.h"
#include "tools/launch/own_daemon.h"
#include "tools/launch/socket_folder.h"
#include "tools/run.h"

namespace roced::tools {
namespace {

int execute_with_devices(const std::string& socket, const LaunchOptions& options) {
  const EnvironmentChanges changes;
  excuse_devices_from_kernel_routes(ipc::Connection(socket));
  expose_devices(socket, options.command);
  steer_frameworks_to_devices();
  if (options.verbose) changes.print();
  return execute(options.command);
}

int await_exit(pid_t child, Signals& signals, DaemonLog* log = nullptr) {
  for (;;) {
    if (const std::optional<int> status = reap_children(child)) return *status;
    await_input({signals.fd(), log != nullptr ? log->fd() : -1});
    signals.pass_to(child);
    if (log != nullptr) log->relay();
  }
}

// Root's command may become any user, so the socket's mode cannot tell its processes from others, but their descent
// can. This process adopts those that lose their parents, as servers do that go into the background.
Words admit_command(const LaunchOptions& options) {
  const auto given = [&](const char* flag) { return has_daemon_flag(options, flag); };
  if (geteuid() != 0 || given("--socket-mode") || given("--socket-group") || given("--only-descendants-of")) return {};
  if (prctl(PR_SET_CHILD_SUBREAPER, 1UL) != 0) ipc::throw_errno("cannot adopt the command's processes");
  return {"--only-descendants-of", std::to_string(getpid())};
}

class PrivateDaemon {
 public:
  PrivateDaemon(const LaunchOptions& options, FailureSummary& failures) {
    const Words command = daemon_command(options, folder_.socket(), admit_command(options));
    Pipe log;
    pid_ = spawn([&] {
      setsid();  // so that Ctrl-C reaches the command while its device still works
      dup2(log.writer.get(), STDERR_FILENO);
      return execute(command);
    });
    daemon_.emplace("", folder_.socket(), std::move(log.reader), failures);
  }
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon() {
    daemon_->end_captures();
    terminate_child(pid_);
    daemon_->log().drain();
    int status = 0;
    if (waitpid(pid_, &status, 0) == pid_) report_daemon_death(STDERR_FILENO, status);
  }

  OwnDaemon* operator->() { return &*daemon_; }

 private:
  SocketFolder folder_;
  pid_t pid_;
  std::optional<OwnDaemon> daemon_;
};

int run_beside_daemon(const LaunchOptions& options, RunRecord& record, FailureSummary& failures) {
  Signals signals;
  PrivateDaemon daemon(options, failures);
  if (daemon->await_ready(true)) {
    record.prepare(daemon->socket(), 0, "");
    daemon->prepare(options);
  }
  // The terminal's signals have had no command to reach yet.
  if (const std::optional<int> stopped = signals.take_stop()) return *stopped;
  const pid_t child = spawn([&] { return execute_with_devices(daemon->socket(), options); });
  const int status = await_exit(child, signals, &daemon->log());
  record.collect(daemon->socket(), "");
  return options.require_traffic ? judge_traffic(status, frames_received(daemon->socket())) : status;
}

}  // namespace

int run_shared(const std::string& socket, const LaunchOptions& options) {
  if (!options.require_traffic) return execute_with_devices(socket, options);
  const uint64_t before = frames_received(socket);
  Signals signals;
  const int status = await_exit(spawn([&] { return execute_with_devices(socket, options); }), signals);
  return judge_traffic(status, frames_received(socket) - before);
}

int run_private(const LaunchOptions& options, RunRecord& record) {
  FailureSummary failures;
  const int status = run_beside_daemon(options, record, failures);
  record.finish(false);
  if (status != 0) failures.print();
  return status;
}

}  // namespace roced::tools
