// A descriptor as an event loop sees it.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include "ipc/support/fd.h"
#include "tests/support/common.h"

namespace roced::test {

// What a loop that asks for everything, as it would of a socket, is told.
inline int polled(int fd) {
  pollfd watch{fd, POLLIN | POLLOUT | POLLPRI, 0};
  REQUIRE(poll(&watch, 1, 0) >= 0);
  return watch.revents;
}

// Watches a descriptor under EPOLLET.
class Edges {
 public:
  explicit Edges(int fd) {
    epoll_event wanted{EPOLLIN | EPOLLOUT | EPOLLET, {}};
    REQUIRE(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &wanted) == 0);
  }

  // Whether there has been an edge since the last call, or is one in that time.
  bool wakes(int milliseconds = 10'000) const {
    epoll_event ready{};
    return epoll_wait(epoll_.get(), &ready, 1, milliseconds) == 1 && ready.events == EPOLLIN;
  }

 private:
  ipc::Fd epoll_ = ipc::make_epoll();
};

}  // namespace roced::test
