#pragma once

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <utility>

#include "ipc/support/error.h"

namespace roced::ipc {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  // Takes the result of a system call, and throws if that failed.
  static Fd checked(int fd, const char* what) {
    if (fd < 0) throw_errno(what);
    return Fd(fd);
  }

  // Throws Error.
  Fd duplicate() const { return checked(fcntl(fd_, F_DUPFD_CLOEXEC, 0), "dup"); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

inline Fd make_epoll() { return Fd::checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"); }
inline Fd make_timer() {
  return Fd::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create");
}
inline Fd make_eventfd() { return Fd::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"); }

}  // namespace roced::ipc
