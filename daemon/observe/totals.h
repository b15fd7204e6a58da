// The daemon's counters, gathered and named in one place for the reports and the metrics.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::observe {

struct Count {
  std::string name;
  uint64_t value;
  const char* help = "";
};
using Counts = std::vector<Count>;

struct DeviceTotals {
  Counts traffic, drops;
};

struct WorkerTotals {
  transport::Time time, busy, asleep;  // the first is when it was asked
  Counts polling, transport, drops;
  bool stalled;  // then the rest is its last answer
};

struct Totals {
  std::vector<DeviceTotals> devices;
  std::vector<WorkerTotals> workers;
  Counts objects, drops, key_refusals, cm, cm_drops;
  uint64_t mapped_bytes, lost_events, stalled_clients;
};

Totals gather_totals(const control::Daemon& daemon);

}  // namespace roced::observe
