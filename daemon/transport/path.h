#pragma once

#include "daemon/wire/encode.h"

namespace roced::transport {

// Each device has two links: its wire, and a loopback for frames to its own addresses.
constexpr uint32_t wire_link(uint32_t device) { return 2 * device; }
constexpr uint32_t loopback_link(uint32_t device) { return 2 * device + 1; }
constexpr uint32_t device_of(uint32_t link) { return link / 2; }

// The way to a peer, found by whoever knows the devices. The sender fills in the UDP source port.
struct Path {
  uint32_t link;
  wire::Route route;

  bool operator==(const Path&) const = default;
};

}  // namespace roced::transport
