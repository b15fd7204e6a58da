#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "daemon/keys/recorder.h"
#include "daemon/keys/table.h"
#include "daemon/wire/drop.h"

namespace roced::transport {

// Time on whatever clock drives the core.
using Time = std::chrono::nanoseconds;
constexpr Time kNever = Time::max();

struct Counters {
  uint64_t frames_received = 0, frames_sent = 0;
  uint64_t duplicate_requests = 0, sequence_naks_sent = 0, rnr_naks_sent = 0;
  uint64_t timeouts = 0, recoveries = 0, qp_errors = 0;
  std::array<uint64_t, static_cast<size_t>(wire::Drop::kCount)> drops{};
};

// What the protocol needs of the worker, or simulator, that runs it.
struct Context {
  keys::Table& keys;
  keys::Recorder recorder;
  uint32_t worker;
  Time now{};
  Counters counters{};

  void drop(wire::Drop reason) { counters.drops[static_cast<size_t>(reason)]++; }
  bool passed(keys::Ticket ticket) const {
    return ticket == keys::Ticket::kNone || keys.quiescence().passed(ticket, worker);
  }
};

}  // namespace roced::transport
