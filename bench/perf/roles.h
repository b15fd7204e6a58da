// The parts that the two ends play. None blocks, so one thread can play them all.
#pragma once

#include "bench/perf/endpoint.h"

namespace roced::perf {

class Role {
 public:
  virtual ~Role() = default;
  // Does what can be done now, and returns false once the part is over.
  virtual bool step() = 0;
};

using Roles = std::vector<std::unique_ptr<Role>>;

struct Bandwidth {
  uint64_t messages = 0;
  double rate = 0, peak_rate = 0;  // messages a second
};

// The sender adds its figures to `result`.
std::unique_ptr<Role> make_sender(const Options& options, Endpoint& end, uint32_t size, Bandwidth& result);
// Keeps receives posted for a sender of SENDs.
std::unique_ptr<Role> make_receiver(const Options& options, Endpoint& end);

// Samples are microseconds: half a round trip, or for READ a whole one, as in perftest.
std::unique_ptr<Role> make_pinger(const Options& options, Endpoint& end, uint32_t size, std::vector<double>& samples);
std::unique_ptr<Role> make_echo(const Options& options, Endpoint& end, uint32_t size);

}  // namespace roced::perf
