#pragma once

#include "ipc/support/fd.h"

namespace roced::ipc {

// A descriptor's place in an epoll set. Both must outlast it. Closing the descriptor would not do: it stays in the set
// for as long as any process has a copy, and another daemon has copies of all during a take-over.
class EpollWatch {
 public:
  // Throws Error.
  EpollWatch(const Fd& epoll, const Fd& watched, epoll_event event) : epoll_(epoll.get()), watched_(watched.get()) {
    if (epoll_ctl(epoll_, EPOLL_CTL_ADD, watched_, &event) != 0) throw_errno("epoll_ctl");
  }
  EpollWatch(const EpollWatch&) = delete;
  EpollWatch& operator=(const EpollWatch&) = delete;
  ~EpollWatch() { epoll_ctl(epoll_, EPOLL_CTL_DEL, watched_, nullptr); }

  void change(epoll_event event) const { epoll_ctl(epoll_, EPOLL_CTL_MOD, watched_, &event); }

 private:
  const int epoll_, watched_;
};

}  // namespace roced::ipc
