// How many outstanding READs and atomics a connection may speak of.
//
// Hardware takes 16, and a Linux end that applies a larger figure from a REQ or a REP to its QP fails and rejects the
// connection. So a REQ never says more than 16. Its true figures ride in the top half of the transaction ID, which the
// sender chooses freely and other stacks only echo. A REP says more than 16 only to a peer that has shown it can take
// it.
#pragma once

#include <algorithm>

#include "daemon/cm/mad.h"
#include "ipc/bounds.h"

namespace roced::cm {

constexpr uint8_t kHardwareReads = 16;
constexpr uint64_t kDepthsTag = 0xD3A7;

// Lowers a REQ's figures, and returns the transaction ID that carries the true ones.
inline uint64_t hide_depths(Message& request, uint32_t local_id) {
  const uint64_t upper = kDepthsTag << 16 | uint64_t{request.responder_resources} << 8 | request.initiator_depth;
  request.responder_resources = std::min(request.responder_resources, kHardwareReads);
  request.initiator_depth = std::min(request.initiator_depth, kHardwareReads);
  return upper << 32 | local_id;
}

// Undoes that, if the REQ is Roced's. Returns the most that the REP may say.
inline uint8_t reveal_depths(Message& request) {
  Message revealed = request;
  revealed.responder_resources = static_cast<uint8_t>(request.transaction >> 40);
  revealed.initiator_depth = static_cast<uint8_t>(request.transaction >> 32);
  Message hidden = revealed;
  if (hide_depths(hidden, request.local_id) != request.transaction || hidden != request) {
    return std::max({kHardwareReads, request.responder_resources, request.initiator_depth});
  }
  request = revealed;
  return ipc::kMaxReadsAndAtomics;
}

}  // namespace roced::cm
