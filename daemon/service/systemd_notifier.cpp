#include "daemon/service/systemd_notifier.h"

#include <sys/timerfd.h>
#include <systemd/sd-daemon.h>

#include "ipc/support/printable.h"

namespace roced::service {

SystemdNotifier::SystemdNotifier(server::Server& server, const std::string& status) : server_(server) {
  if (uint64_t microseconds = 0; sd_watchdog_enabled(0, &microseconds) > 0) {
    const uint64_t period = std::max<uint64_t>(microseconds / 4, 1000);
    const timespec interval{static_cast<time_t>(period / 1'000'000), static_cast<long>(period % 1'000'000 * 1000)};
    const itimerspec repeating{interval, interval};
    timer_ = ipc::make_timer();
    timerfd_settime(timer_.get(), 0, &repeating, nullptr);
    server_.on_readable_as_job(timer_.get(), [this] { feed_watchdog(); });
  }
  sd_notify(0, ("READY=1\nSTATUS=" + ipc::printable(status)).c_str());
}

SystemdNotifier::~SystemdNotifier() {
  if (timer_) server_.forget(timer_.get());
  sd_notify(0, "STOPPING=1");
}

// A worker answers only at the end of a whole pass, so one that is stuck keeps the watchdog hungry.
void SystemdNotifier::feed_watchdog() {
  uint64_t ticks = 0;
  if (read(timer_.get(), &ticks, sizeof ticks) != sizeof ticks) return;
  const control::WorkerPool& workers = server_.daemon().shared.workers;
  for (uint32_t number = 0; number < workers.size(); number++) {
    if (!workers.try_call(number, [](control::WorkerState /*unused*/) {})) return;
  }
  sd_notify(0, "WATCHDOG=1");
}

}  // namespace roced::service
