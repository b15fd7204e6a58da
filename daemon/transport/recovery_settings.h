#pragma once

#include <cstdint>

namespace roced::transport {

// No QP sends further than this many packets ahead of its oldest unacknowledged one.
constexpr uint32_t kLargestWindow = 8192;

struct RecoverySettings {
  bool probes = true;
  bool selective_repeat = true;  // it is offered by a probe, so it needs those
  // Packets in flight to one peer.
  uint32_t first_window = 32, least_window = 2;
};

}  // namespace roced::transport
