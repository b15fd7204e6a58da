#pragma once

#include "ipc/region_state.h"
#include "lib/memory/range_index.h"

namespace roced::lib {

class DeviceLink;

// One region, as the page ledger knows it. The ledger's lock guards it, but posting reads what is fixed once it has a
// key.
struct RegisteredRange : PageRange {
  DeviceLink* link = nullptr;
  uintptr_t address = 0;
  uint64_t length = 0;
  uint32_t key = 0;
  uint64_t base = 0;                          // what work requests call `address`
  uint64_t mapped_start = 0, mapped_end = 0;  // offsets of the longest piece that the daemon has mapped

  bool on_demand = false;
  bool copied = false;   // the daemon reaches some of it by address
  bool aliases = false;  // and some of that may have been moved, which then must stay as it is
  bool may_be_staged = false;

  // Until the daemon has answered, changes are noted in `early`, which has no bitmap.
  ipc::RegionState early{};
  ipc::RegionState* state = &early;
};

}  // namespace roced::lib
