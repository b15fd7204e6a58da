#pragma once

#include "daemon/server/server.h"

namespace roced::service {

// Tells systemd, if that started the daemon, that it is ready, that it is still well, and that it is stopping.
class SystemdNotifier {
 public:
  // Says that the daemon is ready. Throws ipc::Error.
  SystemdNotifier(server::Server& server, const std::string& status);
  SystemdNotifier(const SystemdNotifier&) = delete;
  SystemdNotifier& operator=(const SystemdNotifier&) = delete;
  ~SystemdNotifier();

 private:
  void feed_watchdog();

  server::Server& server_;
  ipc::Fd timer_;
};

}  // namespace roced::service
