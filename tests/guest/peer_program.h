// For a program that runs between any two RDMA devices, and takes roce-perf's flags.
#pragma once

#include <iostream>

#include "bench/perf/endpoint.h"
#include "bench/perf/peer.h"

namespace roced::perf {

inline void expect(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

// Gives the other side's value for ours, so it is also a barrier.
inline nlohmann::json swap_with(Peer& peer, const nlohmann::json& value) {
  return peer.exchange({{"value", value}}).at("value");
}

inline ibv_wc_status run_request(Endpoint& end, ibv_send_wr request) {
  request.send_flags = IBV_SEND_SIGNALED;
  end.post(0, request);
  for (;;) {
    ibv_wc done{};
    if (ibv_poll_cq(end.qp(0)->send_cq, 1, &done) == 1) return done.status;
    sched_yield();
  }
}

inline Address connect_to(Peer& peer, Endpoint& end) {
  const Address& ours = end.address();
  const nlohmann::json told =
      swap_with(peer, {ours.qpns, ours.psn, ours.gid, ours.mtu, ours.reads, ours.rkey, ours.source, ours.target});
  Address theirs{told[0], told[1], 0, told[2], told[3], told[4], told[5], told[6], told[7]};
  end.connect(theirs);
  swap_with(peer, "connected");
  return theirs;
}

inline int run_program(int argc, char** argv, void (*body)(const Options&)) {
  try {
    if (const auto options = parse_options(argc, argv)) body(*options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace roced::perf
