#include "daemon/control/porter.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/eventfd.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <thread>

namespace roced::control {
namespace {

bool is_harmless(const ipc::Fd& fd) {
  struct statfs info {};
  return fcntl(fd.get(), F_GET_SEALS) >= 0 || (fstatfs(fd.get(), &info) == 0 && info.f_type == PROC_SUPER_MAGIC);
}

Porter::Delivery receive_and_vet(int socket) {
  std::optional<ipc::Message> request = ipc::receive_message(socket);
  if (!request) return {socket, std::nullopt, errno};
  if (!std::ranges::all_of(request->fds, is_harmless)) return {socket, std::nullopt, EBADF};
  return {socket, std::move(request), 0};
}

void set_interruptions(long nanoseconds) {
  static thread_local const std::optional<timer_t> timer = []() -> std::optional<timer_t> {
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) {};
    action.sa_flags = SA_RESTART;
    sigaction(SIGURG, &action, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGURG;
    event._sigev_un._tid = gettid();
    timer_t made{};
    return timer_create(CLOCK_MONOTONIC, &event, &made) == 0 ? std::optional(made) : std::nullopt;
  }();
  const itimerspec period{{0, nanoseconds}, {0, nanoseconds}};
  if (timer) timer_settime(*timer, 0, &period, nullptr);
}

}  // namespace

struct Porter::Tray {
  ipc::Fd ready = ipc::Fd::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
  std::mutex mutex;
  std::vector<Delivery> deliveries;
};

Porter::Porter() : tray_(std::make_shared<Tray>()) {}

int Porter::fd() const { return tray_->ready.get(); }

bool Porter::fetch(int socket) {
  try {
    std::thread([tray = tray_, socket] {
      Delivery delivery = receive_and_vet(socket);
      const std::lock_guard lock(tray->mutex);
      tray->deliveries.push_back(std::move(delivery));
      eventfd_write(tray->ready.get(), 1);
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

std::vector<Porter::Delivery> Porter::take() {
  eventfd_t ignored = 0;
  eventfd_read(fd(), &ignored);
  const std::lock_guard lock(tray_->mutex);
  return std::exchange(tray_->deliveries, {});
}

Impatience::Impatience() { set_interruptions(1'000'000); }
Impatience::~Impatience() { set_interruptions(0); }

}  // namespace roced::control
