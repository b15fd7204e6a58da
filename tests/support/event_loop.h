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

}  // namespace roced::test
