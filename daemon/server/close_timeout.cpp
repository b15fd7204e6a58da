#include "daemon/server/close_timeout.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <optional>

namespace roced::server {
namespace {

void set_interruptions(long nanoseconds) {
  static thread_local const std::optional<timer_t> timer = []() -> std::optional<timer_t> {
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {};
    action.sa_flags = SA_RESTART;
    sigaction(SIGURG, &action, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGURG;
    event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
    timer_t made{};
    return timer_create(CLOCK_MONOTONIC, &event, &made) == 0 ? std::optional(made) : std::nullopt;
  }();
  const itimerspec period{{0, nanoseconds}, {0, nanoseconds}};
  if (timer) timer_settime(*timer, 0, &period, nullptr);
}

}  // namespace

CloseTimeout::CloseTimeout() { set_interruptions(1'000'000); }
CloseTimeout::~CloseTimeout() { set_interruptions(0); }

}  // namespace roced::server
