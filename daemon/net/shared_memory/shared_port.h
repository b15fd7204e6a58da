#pragma once

#include "daemon/net/standalone_port.h"

namespace roced::net {

// A cable of shared memory to one other daemon, met at a Unix socket. Either may start first, die and come back: the
// one that holds the lock beside the socket listens. The port is up while the two are connected.
class SharedPort : public StandalonePort {
 public:
  explicit SharedPort(const PortSetup& setup);
  ~SharedPort() override;

  void tick() override;
  void carry(state::Image& image) override;
  void resume() override;

 private:
  void seek_peer();
  void listen();
  void greet(ipc::Fd peer);
  void watch_listener();
  void hear_peer();
  void disconnect();
  void complain(const std::string& reason);

  Poller& poller_;
  ipc::Fd lock_, listener_, peer_;
  std::vector<ipc::Fd> our_rings_, their_rings_;  // from each side's greeting on
  std::string last_complaint_;
};

}  // namespace roced::net
