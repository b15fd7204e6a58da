#pragma once

#include <fcntl.h>

#include <array>

#include "daemon/transport/completion_queue.h"
#include "ipc/fd.h"

namespace roced::control {

// Events for a client, through a pipe. The write end is the daemon's alone, so the client cannot make it block.
class EventPipe : public transport::EventSink {
 public:
  // Appends the read end to `client_fds`. An event that finds the pipe full is counted in `lost`.
  EventPipe(std::vector<ipc::Fd>& client_fds, std::atomic<uint64_t>& lost) : lost_(lost) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) ipc::throw_errno("pipe2");
    write_end_ = ipc::Fd(ends[1]);
    client_fds.emplace_back(ends[0]);
    fcntl(write_end_.get(), F_SETFL, O_NONBLOCK);
  }

  void raise(ipc::Event event) override {
    if (write(write_end_.get(), &event, sizeof event) < 0 && errno == EAGAIN) lost_++;
  }

 private:
  ipc::Fd write_end_;
  std::atomic<uint64_t>& lost_;
};

}  // namespace roced::control
