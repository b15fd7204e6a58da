#pragma once

#include <array>
#include <cstdint>

#include "ipc/bounds.h"

namespace roced::transport {

// A large READ goes as several requests. These are the packet numbers, in rising order, at which those that are not yet
// answered meet. A request that is sent again must keep to them, since the responder may have the first copy.
struct ReadCuts {
  uint64_t& at(uint32_t index) { return cuts[index % cuts.size()]; }

  std::array<uint64_t, ipc::kMaxReadsAndAtomics> cuts;
};

}  // namespace roced::transport
