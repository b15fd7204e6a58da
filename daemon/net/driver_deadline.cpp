#include "daemon/net/driver_deadline.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <mutex>
#include <span>

namespace roced::net {
namespace {

using DeadlineClock = std::chrono::steady_clock;

constexpr std::chrono::seconds kWaitAfterSignal(1);

std::mutex cleanups_mutex;
std::list<std::function<void()>> cleanups;

// Whether one of them became ready in time.
bool poll_until(std::span<pollfd> sources, DeadlineClock::time_point deadline) {
  for (auto now = DeadlineClock::now(); now < deadline; now = DeadlineClock::now()) {
    const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
    if (poll(sources.data(), sources.size(), static_cast<int>(std::min<int64_t>(left, INT32_MAX))) > 0) return true;
  }
  return poll(sources.data(), sources.size(), 0) > 0;
}

}  // namespace

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

DriverDeadline::DriverDeadline(std::string subject, Step step, std::chrono::nanoseconds limit)
    : subject_(std::move(subject)), step_(step), limit_(limit) {
  try {
    start();
  } catch (const std::exception& error) {
    if (step_ == Step::kOpen) throw ipc::Error(EAGAIN, subject_ + ": cannot time its opening: " + error.what());
  }
}

DriverDeadline::~DriverDeadline() {
  if (!watcher_.joinable()) return;
  eventfd_write(finished_.get(), 1);
  watcher_.join();
}

void DriverDeadline::start() {
  finished_ = ipc::make_eventfd();
  errors_ = ipc::Fd(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));  // standard error is hidden while DPDK starts
  const sigset_t signals = stop_signals();
  if (step_ == Step::kOpen) signals_ = ipc::Fd::checked(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
  watcher_ = std::thread([this] { watch(); });
}

// A signal is never read here, so one that the calls outrun is still there for the server.
void DriverDeadline::watch() const {
  std::array<pollfd, 2> sources{{{finished_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
  if (!poll_until(sources, limit_.count() == 0 ? DeadlineClock::time_point::max() : DeadlineClock::now() + limit_)) {
    end_process(fmt::format("it did not {} within {:g} s; check its arguments and whatever it connects to, or raise "
                            "--port-timeout",
                            step_ == Step::kOpen ? "open" : "close", std::chrono::duration<double>(limit_).count()),
                1);
  }
  if (!poll_until(std::span(sources).first(1), DeadlineClock::now() + kWaitAfterSignal)) {
    end_process("it had not opened when the daemon was told to stop", 0);
  }
}

// This passes the log by, whose level may be off, and whose thread would get no time to write.
void DriverDeadline::end_process(const std::string& complaint, int status) const {
  DeadlineCleanup::run_all();
  if (pollfd room{errors_.get(), POLLOUT, 0}; poll_until({&room, 1}, DeadlineClock::now() + kWaitAfterSignal)) {
    dprintf(errors_.get(), "roced: %s: %s\n", subject_.c_str(), complaint.c_str());
  }
  std::_Exit(status);
}

DeadlineCleanup::DeadlineCleanup(std::function<void()> cleanup) {
  const std::lock_guard lock(cleanups_mutex);
  place_ = cleanups.insert(cleanups.begin(), std::move(cleanup));
}

void DeadlineCleanup::run_all() {
  cleanups_mutex.lock();
  for (const auto& cleanup : cleanups) cleanup();
}

DeadlineCleanup::~DeadlineCleanup() {
  const std::lock_guard lock(cleanups_mutex);
  cleanups.erase(place_);
}

}  // namespace roced::net
