#pragma once

#include <string>

#include "ipc/fd.h"

namespace roced::control {

// The control socket. A lock file beside it tells a live daemon's socket from one that a dead daemon left.
class Listener {
 public:
  // Throws ipc::Error.
  explicit Listener(std::string path);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int fd() const { return socket_.get(); }
  // An empty descriptor if there was nobody, or no descriptor for them.
  ipc::Fd accept();

 private:
  std::string path_;
  ipc::Fd lock_, socket_, spare_;
};

// Tells a new connection why it will not be served.
void turn_away(const ipc::Fd& socket, int error, std::string_view reason);

}  // namespace roced::control
