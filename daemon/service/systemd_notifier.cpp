#include "daemon/service/systemd_notifier.h"

#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#include "ipc/support/printable.h"

// libsystemd cannot be linked into the tarball, and sd_notify(3) promises that this protocol stays as it is.
namespace roced::service {
namespace {

void notify(const std::string& state) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  sockaddr_un address{AF_UNIX, {}};
  if (name == nullptr || std::strlen(name) > sizeof address.sun_path) return;
  const size_t length = std::string_view(name).copy(address.sun_path, sizeof address.sun_path);
  if (name[0] == '@') address.sun_path[0] = '\0';
  const ipc::Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + length);
}

// 0 if there is no watchdog, or it is another process's.
uint64_t watchdog_microseconds() {
  const char *period = std::getenv("WATCHDOG_USEC"), *pid = std::getenv("WATCHDOG_PID");
  return period != nullptr && (pid == nullptr || pid == std::to_string(getpid())) ? std::strtoull(period, nullptr, 10)
                                                                                  : 0;
}

}  // namespace

SystemdNotifier::SystemdNotifier(server::Server& server, const std::string& status) : server_(server) {
  if (const uint64_t microseconds = watchdog_microseconds()) {
    const uint64_t period = std::max<uint64_t>(microseconds / 4, 1000);
    const timespec interval{static_cast<time_t>(period / 1'000'000), static_cast<long>(period % 1'000'000 * 1000)};
    const itimerspec repeating{interval, interval};
    timer_ = ipc::make_timer();
    timerfd_settime(timer_.get(), 0, &repeating, nullptr);
    server_.on_readable_as_job(timer_.get(), [this] { feed_watchdog(); });
  }
  notify("READY=1\nSTATUS=" + ipc::printable(status));
}

std::map<std::string, std::string> SystemdNotifier::environment() {
  const char *socket = std::getenv("NOTIFY_SOCKET"), *invocation = std::getenv("INVOCATION_ID");
  if (socket == nullptr) return {};
  return {{"NOTIFY_SOCKET", socket},
          {"INVOCATION_ID", invocation != nullptr ? invocation : ""},
          {"WATCHDOG_USEC", std::to_string(watchdog_microseconds())}};
}

// systemd would take the old daemon's exit for the end of the service, and remove its socket.
void SystemdNotifier::adopt(const std::map<std::string, std::string>& environment) {
  if (environment.empty()) return;
  const char* invocation = std::getenv("INVOCATION_ID");
  ipc::require(environment.at("INVOCATION_ID") == (invocation != nullptr ? invocation : ""), EPERM,
               "the running daemon is a service; use `systemctl reload`");
  unsetenv("WATCHDOG_PID");
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}

void SystemdNotifier::pass_on_to(pid_t next_daemon) { notify("MAINPID=" + std::to_string(next_daemon)); }

SystemdNotifier::~SystemdNotifier() {
  if (timer_) server_.forget(timer_.get());
  notify("STOPPING=1");
}

// A worker answers only at the end of a whole pass, so one that is stuck keeps the watchdog hungry.
void SystemdNotifier::feed_watchdog() {
  uint64_t ticks = 0;
  if (read(timer_.get(), &ticks, sizeof ticks) != sizeof ticks) return;
  const control::WorkerPool& workers = server_.daemon().shared.workers;
  for (uint32_t number = 0; number < workers.size(); number++) {
    if (!workers.try_call(number, [](control::WorkerState /*unused*/) {})) return;
  }
  notify("WATCHDOG=1");
}

}  // namespace roced::service
