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

  // systemd gives the command that reloads a service no way to notify it, so that goes from one daemon to the next.
  static std::map<std::string, std::string> environment();
  // Due before any thread starts. Throws ipc::Error if this process is not of the same service.
  static void adopt(const std::map<std::string, std::string>& environment);
  static void pass_on_to(pid_t next_daemon);

 private:
  void feed_watchdog();

  server::Server& server_;
  ipc::Fd timer_;
};

}  // namespace roced::service
