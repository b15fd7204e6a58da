#include "daemon/worker/wakeup.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

namespace roced::worker {

Wakeup::Wakeup() : epoll_(ipc::make_epoll()), own_wake_fd_(ipc::make_eventfd()) { add_wake_fd(own_wake_fd_); }

bool Wakeup::wake() {
  ipc::full_fence();
  if (!asleep_.load(std::memory_order_relaxed) || !asleep_.exchange(false)) return false;
  eventfd_write(own_wake_fd_.get(), 1);
  return true;
}

void Wakeup::add_wake_fd(const ipc::Fd& fd) {
  epoll_event event{EPOLLIN | EPOLLET, {}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd.get(), &event) != 0) ipc::throw_errno("epoll_ctl");
}

void Wakeup::watch(int fd) {
  epoll_event event{EPOLLIN, {}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0 && errno != EEXIST) ipc::throw_errno("epoll_ctl");
}

void Wakeup::remove_wake_fd(const ipc::Fd& fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd.get(), nullptr); }

void Wakeup::announce(bool asleep) {
  asleep_.store(asleep, std::memory_order_relaxed);
  for (const ClientDoorbell& one : doorbells_)
    one.doorbell->worker_asleep.store(asleep ? 1 : 0, std::memory_order_relaxed);
  ipc::full_fence();
}

void Wakeup::wait(transport::Time timeout) {
  // epoll_wait counts in milliseconds, and an RNR wait can be 10 microseconds.
  const timespec limit{timeout.count() / 1'000'000'000, timeout.count() % 1'000'000'000};
  pollfd watch{epoll_.get(), POLLIN, 0};
  if (ppoll(&watch, 1, timeout == transport::kNever ? nullptr : &limit, nullptr) <= 0) return;
  std::array<epoll_event, 64> events;
  epoll_wait(epoll_.get(), events.data(), events.size(), 0);
}

}  // namespace roced::worker
