#pragma once

#include "daemon/server/server.h"

struct MHD_Daemon;
struct MHD_Response;

namespace roced::server {

// Serves GET /metrics from the control thread's loop, and never waits for a reader.
class MetricsServer {
 public:
  static constexpr unsigned kMaxConnections = 32, kIdleSeconds = 10;

  // `address` is as for parse_listen_address. Throws ipc::Error or std::invalid_argument.
  static ipc::Fd listen_at(const std::string& address);

  // Throws ipc::Error.
  MetricsServer(Server& server, const ipc::Fd& listener, bool with_clients);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

 private:
  struct Handler;
  using Response = std::unique_ptr<MHD_Response, void (*)(MHD_Response*)>;

  void run();
  MHD_Response* metrics();

  Server& server_;
  const bool with_clients_;
  ipc::Fd timer_;
  Response latest_;
  transport::Time fresh_until_{};
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> http_;
  int http_fd_ = -1;
};

}  // namespace roced::server
