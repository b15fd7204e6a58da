#pragma once

#include "lib/memory/engine/engine_task.h"
#include "lib/memory/range_index.h"

namespace roced::lib {

class CopyEngine;

// One region, as the page ledger knows it.
struct RegisteredRange : PageRange {
  EngineRegion memory;
  bool on_demand = false;
  std::atomic<CopyEngine*> engine = nullptr;  // set before any job can reach the region
};

}  // namespace roced::lib
