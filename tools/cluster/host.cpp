#include "tools/cluster/host.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <map>

#include "tools/cluster/isolation.h"
#include "tools/cluster/links.h"
#include "tools/cluster/remote_command.h"
#include "tools/cluster/sockets.h"
#include "tools/launch/environment.h"
#include "tools/launch/own_daemon.h"
#include "tools/run.h"

namespace roced::tools::cluster {
namespace {

class Host {
 public:
  Host(uint32_t number, const Shape& shape, const LaunchOptions& options, ipc::Fd supervisor)
      : number_(number), shape_(shape), options_(options), supervisor_(std::move(supervisor)) {}

  void boot(const ipc::Fd& log) {
    log_ = log.duplicate();
    furnish_host(number_);
    Links(shape_).configure(number_);
    listener_ = listen_at(exec_socket_of(number_));
    Words flags;
    for (uint32_t rail = 0; rail < shape_.rails; rail++)
      flags.insert(flags.end(), {"--interface", interface_of(rail), "--driver", "af_packet"});
    // Root's command may become another user. Only the cluster's processes have the socket in their mount namespace.
    if (geteuid() == 0 && leaves_to_us(options_, "--socket-mode") && !has_daemon_flag(options_, "--socket-group"))
      flags.insert(flags.end(), {"--socket-mode", "666"});
    const Words command = daemon_command(options_, ipc::kSystemSocket, flags);
    daemon_ = spawn([&] {
      setsid();
      dup2(log_.get(), STDERR_FILENO);
      setenv("TMPDIR", folder_of(number_).c_str(), 1);  // so that nothing is left if it is killed as it starts
      bequeath_raw_sockets();
      return execute(command);
    });
  }

  void serve() {
    for (;;) {
      std::vector<int> fds{supervisor_.get(), listener_.get(), signals_.fd()};
      for (const auto& [pid, caller] : callers_) fds.push_back(caller.get());
      const std::vector<bool> ready = await_input(fds);
      size_t next = 3;
      std::erase_if(callers_, [&](const auto& item) { return ready[next++] && !hear(item.first, item.second); });
      if (ready[0] && !obey()) return shut_down();
      if (ready[1]) accept_caller();
      while (const auto signal = signals_.take()) {
        if (command_ != 0 && !signal->from_terminal) kill(command_, signal->number);
      }
      reap();
    }
  }

 private:
  int execute_here(const Words& command, bool verbose) const {
    const EnvironmentChanges changes;
    expose_devices(ipc::kSystemSocket, command);
    steer_frameworks_to_devices();
    have_ranks_share_cores();
    if (shape_.rails > 1) keep_rails_apart();
    setenv("PATH", "/usr/bin:/bin", 0);
    prepend_to_list("PATH", kProgramFolder);
    if (std::getenv("HOSTNAME") != nullptr) setenv("HOSTNAME", name_of(number_).c_str(), 1);
    std::string names = name_of(0);
    for (uint32_t host = 1; host < shape_.hosts; host++) names += "," + name_of(host);
    setenv("ROCED_HOSTS", names.c_str(), 1);
    if (verbose) changes.print();
    return execute(command);
  }

  // Returns whether to go on.
  bool obey() {
    const std::optional<ipc::Message> order = ipc::receive_message(supervisor_.get());
    if (!order || Order{order->head} != Order::kRunCommand) return false;
    command_ = spawn([&] { return execute_here(options_.command, options_.verbose); });
    // The command stays in the user's process group. A signal to that group must not come again from here.
    setsid();
    return true;
  }

  void accept_caller() {
    ipc::Fd caller = accept_from(listener_);
    const std::optional<ipc::Message> request = caller ? ipc::receive_message(caller.get()) : std::nullopt;
    if (!request) return;
    try {
      const pid_t child = spawn([&] {
        setsid();
        return execute_here(adopt_request(*request), false);
      });
      callers_.emplace(child, std::move(caller));
    } catch (const ipc::Error& error) {
      std::cerr << "roce: " + name_of(number_) + ": " + error.what() + '\n';
    }
  }

  // Passes a signal to a command's process group, which it may not have made yet. A caller that has gone takes the
  // command with it. Returns whether the caller is still there.
  static bool hear(pid_t command, const ipc::Fd& caller) {
    const std::optional<ipc::Message> message = ipc::receive_message(caller.get());
    const int signal = message ? static_cast<int>(message->head) : SIGKILL;
    if (kill(-command, signal) != 0) kill(command, signal);
    return message.has_value();
  }

  void reap() {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto caller = callers_.extract(child)) {
        ipc::send_message(caller.mapped().get(), shell_status(status), "");
      } else if (child == command_) {
        command_ = 0;
        ipc::send_message(supervisor_.get(), shell_status(status), "");
      } else if (child == daemon_) {
        daemon_ = 0;
        report_daemon_death(std::exchange(log_, {}).get(), status);
      }
    }
  }

  // The daemon gets to finish its log. The other processes are stopped first, or they would complain of its going.
  void shut_down() const {
    if (daemon_ == 0) return;
    kill(-1, SIGSTOP);  // only those of this PID namespace
    kill(daemon_, SIGTERM);
    kill(daemon_, SIGCONT);
    waitpid(daemon_, nullptr, 0);
  }

  const uint32_t number_;
  const Shape shape_;
  const LaunchOptions& options_;
  Signals signals_;
  ipc::Fd supervisor_, listener_;
  ipc::Fd log_;  // the daemon's, until it has ended
  pid_t daemon_ = 0, command_ = 0;
  std::map<pid_t, ipc::Fd> callers_;
};

}  // namespace

int serve_as_host(uint32_t host, const Shape& shape, const LaunchOptions& options, ipc::Fd supervisor, ipc::Fd log) {
  ipc::require(getpid() == 1, EINVAL, "a host needs a PID namespace of its own");
  // If the supervisor died before this, the first order never comes.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (host != 0) setsid();
  const std::optional<ipc::Message> first = ipc::receive_message(supervisor.get());
  if (!first || Order{first->head} != Order::kBoot) return 1;
  Host self(host, shape, options, std::move(supervisor));
  try {
    self.boot(log);
  } catch (const std::exception& error) {
    // Every host may meet the same trouble, and the supervisor shows only the log of the first.
    dprintf(log.get(), "%s\n", error.what());
    return 1;
  }
  log = {};
  self.serve();
  return 0;
}

}  // namespace roced::tools::cluster
