#pragma once

#include "daemon/control/groups.h"
#include "daemon/net/network.h"
#include "ipc/faults.h"

namespace roced::control {

// The devices as clients see them: the network's, with their multicast groups and the faults injected into them.
struct Devices {
  struct Injected {
    ipc::Faults faults;
    bool link_down = false;
  };

  explicit Devices(net::Network& of) : network(of) {}

  const std::vector<net::Device>& all() const { return network.devices(); }
  // Throws ipc::Error if there is none.
  const net::Device& at(uint32_t number) const {
    ipc::require(number < all().size(), ENODEV, "there is no such device");
    return all()[number];
  }
  bool is_up(const net::Device& device) const { return device.up && !injected[device.number].link_down; }

  net::Network& network;
  Groups groups{network};
  std::array<Injected, ipc::kMaxDevices> injected;
};

}  // namespace roced::control
