#pragma once

#include <csignal>

#include "daemon/control/client.h"
#include "daemon/control/listener.h"

namespace roced::control {

// The control thread's loop. It never waits for a client: one that does not read its replies is dropped.
class Server {
 public:
  static constexpr size_t kMaxConnections = 1024;

  // `stop_signals` must be blocked in every thread.
  Server(Nic& nic, Listener& listener, const sigset_t& stop_signals);

  // Returns when a stop signal arrives.
  void run();

 private:
  bool watch(int fd);
  void accept_client();
  // Returns false if the connection is finished.
  bool serve(Client& client);
  void log_refusals();

  Nic& nic_;
  Listener& listener_;
  ipc::Fd epoll_, signals_;
  Clients clients_;
};

}  // namespace roced::control
