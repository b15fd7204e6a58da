#pragma once

#include "bench/perf/peer.h"
#include "bench/perf/roles.h"

namespace roced::perf {

// The measurement of one size, by the ends that this process has.
class Round {
 public:
  Round(const Options& options, uint32_t size) : options_(options), size_(size) {}

  void cast(Endpoint& end, bool client);

  // Each gives a row of results. A peer ends with the same row.
  nlohmann::json play_both_ends();
  nlohmann::json play_with(Peer& peer);

 private:
  bool drive();
  bool answer();
  void settle(uint64_t sent);
  uint64_t arrivals() const;
  nlohmann::json latency() const;
  nlohmann::json bandwidth(uint64_t arrived) const;

  const Options& options_;
  uint32_t size_;
  Roles drivers_, answerers_;
  std::vector<const Endpoint*> targets_;
  Bandwidth bandwidth_;
  Latency latency_;
  uint64_t received_ = 0;
};

}  // namespace roced::perf
