#pragma once

#include <map>

#include "daemon/net/network.h"
#include "ipc/support/assert.h"
#include "ipc/support/error.h"

namespace roced::control {

// How many QPs of each device are in each multicast group.
class Groups {
 public:
  explicit Groups(net::Network& network) : network_(network) {}

  // Throws ipc::Error.
  void join(const net::Device& device, const wire::Gid& group) {
    auto& members = members_[device.number];
    if (!members.contains(group)) {
      ipc::require(members.size() < ipc::kMaxGroups, ENOMEM, "the device is in max_mcast_grp groups already");
      network_.join(device, group);
    }
    ipc::require(members[group] < ipc::kMaxGroupMembers, ENOMEM, "the group has max_mcast_qp_attach members already");
    members[group]++;
  }

  void leave(const net::Device& device, const wire::Gid& group) {
    auto& members = members_[device.number];
    ROCED_ASSERT(members.contains(group));
    if (--members[group] != 0) return;
    members.erase(group);
    network_.leave(device, group);
  }

 private:
  net::Network& network_;
  std::array<std::map<wire::Gid, uint32_t>, ipc::kMaxDevices> members_;
};

}  // namespace roced::control
