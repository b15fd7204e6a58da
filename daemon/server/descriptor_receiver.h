#pragma once

#include <functional>
#include <memory>

#include "ipc/socket.h"

namespace roced::server {

// Receives the requests that carry descriptors. Even to look at or close a stranger's descriptor can take for ever, as
// with a file of a FUSE server that does not answer, so each such request gets a thread of its own.
class DescriptorReceiver {
 public:
  struct Delivery {
    int socket;
    std::optional<ipc::Message> request;  // its descriptors are all memfds or files of /proc
    int error;                            // if there is none: as from receive_message, or EBADF for another descriptor
  };

  DescriptorReceiver();

  // Leave the socket alone until its delivery. False if there is no thread to be had.
  bool fetch(int socket);
  // Readable when there are deliveries.
  int fd() const;
  std::vector<Delivery> take();

 private:
  struct Results;
  std::shared_ptr<Results> results_;  // the threads may outlast this
};

}  // namespace roced::server
