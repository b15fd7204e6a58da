#include "tools/launch/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

namespace roced::tools {
namespace {

constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

std::optional<sigset_t> original_mask;

}  // namespace

int execute(Words command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::cerr << "roce: cannot run " << command[0] << ": " << std::generic_category().message(error) << '\n';
  return error == ENOENT ? 127 : 126;
}

void exit_with(const std::function<int()>& body) {
  try {
    std::_Exit(body());
  } catch (const std::exception& error) {
    std::cerr << std::string("roce: ") + error.what() + '\n';
  }
  std::_Exit(1);
}

pid_t spawn(const std::function<int()>& body) {
  const pid_t parent = getpid(), child = fork();
  if (child < 0) ipc::throw_errno("fork");
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) std::_Exit(1);
  if (original_mask) sigprocmask(SIG_SETMASK, &*original_mask, nullptr);
  exit_with(body);
}

int shell_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

std::optional<int> reap_children(pid_t awaited) {
  int status = 0;
  for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (child == awaited) return shell_status(status);
  }
  return std::nullopt;
}

void terminate_child(pid_t child) {
  siginfo_t ended{};
  if (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0) kill(child, SIGTERM);
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ipc::throw_errno("pipe");
  reader = ipc::Fd(ends[0]);
  writer = ipc::Fd(ends[1]);
}

std::vector<bool> await_input(const std::vector<int>& fds, int milliseconds) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  if (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), milliseconds)) < 0) ipc::throw_errno("poll");
  std::vector<bool> ready;
  ready.reserve(fds.size());
  for (const pollfd& one : watched) ready.push_back(one.revents != 0);
  return ready;
}

Signals::Signals() {
  sigset_t signals, before;
  sigemptyset(&signals);
  for (const int signal : kStopSignals) sigaddset(&signals, signal);
  for (const int signal : {SIGCHLD, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);  // if it was ignored, there would be no status to wait for
  sigprocmask(SIG_BLOCK, &signals, &before);
  if (!original_mask) original_mask = before;
  fd_ = ipc::Fd::checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

std::optional<Signals::Arrival> Signals::take() {
  for (signalfd_siginfo info{}; read(fd_.get(), &info, sizeof info) == sizeof info;) {
    if (info.ssi_signo != SIGCHLD) return Arrival{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL};
  }
  return std::nullopt;
}

void Signals::pass_to(pid_t child) {
  while (const std::optional<Arrival> signal = take()) {
    if (!signal->from_terminal) kill(child, signal->number);
  }
}

std::optional<int> Signals::take_stop() {
  std::optional<int> status;
  while (const std::optional<Arrival> signal = take()) {
    if (std::ranges::count(kStopSignals, signal->number) != 0) status = 128 + signal->number;
  }
  return status;
}

bool Signals::stop_is_pending() {
  sigset_t pending;
  sigpending(&pending);
  return std::ranges::any_of(kStopSignals, [&](int signal) { return sigismember(&pending, signal) == 1; });
}

}  // namespace roced::tools
