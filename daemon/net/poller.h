#pragma once

#include <sys/epoll.h>

#include <array>
#include <functional>
#include <map>

#include "ipc/support/fd.h"

namespace roced::net {

// Descriptors that the control thread serves for the ports, behind one descriptor of its own.
class Poller {
 public:
  int fd() const { return epoll_.get(); }

  // With no `events`, only errors call the handler. A handler must not mind being called in vain.
  void watch(int fd, std::function<void()> handler, uint32_t events = EPOLLIN) {
    epoll_event event{events, {.fd = fd}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) ipc::throw_errno("epoll_ctl");
    handlers_[fd] = std::move(handler);
  }
  void forget(int fd) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    handlers_.erase(fd);
  }

  void run() {
    std::array<epoll_event, 32> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    for (int i = 0; i < count; i++) {
      const auto found = handlers_.find(events[i].data.fd);
      if (found != handlers_.end()) std::function(found->second)();  // a copy, since it may forget itself
    }
  }

 private:
  ipc::Fd epoll_ = ipc::make_epoll();
  std::map<int, std::function<void()>> handlers_;
};

}  // namespace roced::net
