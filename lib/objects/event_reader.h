#pragma once

#include <boost/container/deque.hpp>
#include <mutex>

#include "ipc/events.h"

namespace roced::lib {

// Reads one of the daemon's event sockets, which the program may poll or make non-blocking. The socket is readable just
// when there is an event for the program. Not for a forked child, whose socket is still the parent's.
class EventReader {
 public:
  // False, with errno set, if there is none. It does not retry after a signal: programs rely on EINTR to end their
  // wait.
  bool next(int fd, ipc::Event& event);
  // Removes the unread events of an object that the daemon has destroyed.
  void discard(int fd, ipc::Subject subject, uint32_t handle);

 private:
  std::mutex mutex_;
  // Those that `discard` had to take out with the others. While there are any, one byte of them stays in the socket.
  boost::container::deque<ipc::Event> taken_;
};

}  // namespace roced::lib
