#pragma once

#include "daemon/server/server.h"

namespace roced::service {

// Tells systemd, if that started the daemon, that it is ready, that it is still well, and that it is stopping.
class Supervisor {
 public:
  // Says that the daemon is ready. Throws ipc::Error.
  Supervisor(server::Server& server, const std::string& status);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

 private:
  void feed_watchdog();

  server::Server& server_;
  ipc::Fd timer_;
};

}  // namespace roced::service
