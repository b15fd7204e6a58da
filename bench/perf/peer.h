#pragma once

#include <nlohmann/json.hpp>

#include "bench/perf/options.h"
#include "ipc/support/fd.h"

namespace roced::perf {

// The TCP connection between client and server. It carries lines of JSON. Failures throw.
class Peer {
 public:
  // Connects to the server, waiting a few seconds for it to start, or else waits for a client.
  explicit Peer(const Options& options);

  void send(const nlohmann::json& message);
  nlohmann::json receive();
  // Gives the other side's message for ours, so it is also a barrier.
  nlohmann::json exchange(const nlohmann::json& message);
  bool has_spoken() const;
  void check_alive() const;

 private:
  bool client_;
  ipc::Fd socket_;
  std::string unread_;
};

}  // namespace roced::perf
