#pragma once

#include <nlohmann/json.hpp>

#include "bench/perf/options.h"
#include "ipc/fd.h"

namespace roced::perf {

// The TCP connection between client and server. It carries lines of JSON. Failures throw.
class Peer {
 public:
  // Connects to the server, waiting a few seconds for it to start, or else waits for a client.
  explicit Peer(const Options& options);

  // Gives the other side's message for ours, so it is also a barrier.
  nlohmann::json exchange(const nlohmann::json& message);
  void check_alive() const;

 private:
  ipc::Fd socket_;
};

}  // namespace roced::perf
