#include "daemon/control/event_socket.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>

#include "ipc/socket.h"

namespace roced::control {

void EventBacklogs::send() const {
  epoll_event ready{};
  if (epoll_wait(epoll_.get(), &ready, 1, 0) == 1) static_cast<EventSocket*>(ready.data.ptr)->send_backlog();
}

EventSocket::EventSocket(std::vector<ipc::Fd>& client_fds, EventBacklogs& backlogs)
    : EventSocket(ipc::make_one_way_socket(client_fds), backlogs) {}

EventSocket::EventSocket(ipc::Fd socket, EventBacklogs& backlogs)
    : backlogs_(backlogs), socket_(std::move(socket)), room_(backlogs.epoll_, socket_, {EPOLLONESHOT, {.ptr = this}}) {}

void EventSocket::raise(ipc::Event event) {
  if (waiting_ == 0 && try_send(&event, 1)) return;
  ipc::renew_edge(socket_.get());
  const std::lock_guard lock(mutex_);
  if (waiting_ == kBacklog) {
    backlogs_.lost_++;
    return;
  }
  backlog_[(first_ + waiting_) % kBacklog] = event;
  if (waiting_++ == 0) await_room();
}

void EventSocket::discard(ipc::Subject subject, uint32_t handle) {
  const std::lock_guard lock(mutex_);
  uint32_t kept = 0;
  for (uint32_t index = 0; index < waiting_; index++) {
    const ipc::Event event = backlog_[(first_ + index) % kBacklog];
    if (!ipc::is_about(event, subject, handle)) backlog_[(first_ + kept++) % kBacklog] = event;
  }
  waiting_ = kept;
}

void EventSocket::carry_backlog(state::Image& image) {
  waiting_ = image.pass(waiting_.load());
  for (uint32_t index = 0; index < waiting_; index++) image.carry(backlog_[(first_ + index) % kBacklog]);
  if (waiting_ != 0) await_room();
}

bool EventSocket::try_send(const ipc::Event* events, uint32_t count) const {
  if (::send(socket_.get(), events, count * sizeof *events, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  return errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM;  // otherwise nobody is left to read them
}

void EventSocket::await_room() { room_.change({EPOLLOUT | EPOLLONESHOT, {.ptr = this}}); }

void EventSocket::send_backlog() {
  constexpr uint32_t kAtOnce = 256;  // few enough that even the smallest socket takes all or none
  const std::lock_guard lock(mutex_);
  const uint32_t count = std::min({waiting_.load(), kBacklog - first_, kAtOnce});
  if (try_send(&backlog_[first_], count)) {
    first_ = (first_ + count) % kBacklog;
    waiting_ -= count;
  }
  if (waiting_ != 0) await_room();
}

}  // namespace roced::control
