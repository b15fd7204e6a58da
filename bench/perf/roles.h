// The parts that the two ends play. None blocks, so one thread can play them all.
#pragma once

#include "bench/perf/endpoint.h"

namespace roced::perf {

class Role {
 public:
  virtual ~Role() = default;
  // Does what can be done now, and returns whether it has work under way. A role that starts work is over once it
  // returns false. One that only answers cannot know what is still to come or was lost, so its caller ends it.
  virtual bool step() = 0;
};

using Roles = std::vector<std::unique_ptr<Role>>;

struct Bandwidth {
  uint64_t messages = 0;
  double rate = 0, peak_rate = 0;  // messages a second
};

struct Latency {
  std::vector<double> samples;  // microseconds: half a round trip, or a whole one for READ and atomics, as in perftest
  uint64_t lost = 0;            // round trips that were given up and tried again

  // By nearest rank: the smallest sample that this many thousandths of them do not exceed. They must be sorted.
  double percentile(size_t thousandths) const { return samples[(samples.size() * thousandths + 999) / 1000 - 1]; }
};

// The sender adds its figures to `result`.
std::unique_ptr<Role> make_sender(const Options& options, Endpoint& end, uint32_t size, Bandwidth& result);
// Keeps receives posted for a sender of SENDs, and counts what arrives.
std::unique_ptr<Role> make_receiver(Endpoint& end, uint64_t& received);

std::unique_ptr<Role> make_pinger(const Options& options, Endpoint& end, uint32_t size, Latency& result);
std::unique_ptr<Role> make_echo(const Options& options, Endpoint& end, uint32_t size);

}  // namespace roced::perf
