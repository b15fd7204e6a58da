#pragma once

#include <map>
#include <set>

#include "daemon/control/users.h"
#include "daemon/net/network.h"
#include "ipc/support/assert.h"
#include "ipc/support/error.h"

namespace roced::control {

// How many QPs of each device and user are in each multicast group.
class Groups {
 public:
  explicit Groups(net::Network& network) : network_(network) {}

  // Throws ipc::Error if the user may not add a QP to the group.
  void require_room(const net::Device& device, const wire::Gid& group, const User& user) const {
    const auto& groups = groups_[device.number];
    const auto require_within = [&](uint64_t own, uint64_t all, uint64_t total, const char* complaint) {
      ipc::require(user.privileged ? all < total : own < ipc::user_share(total, all - own), ENOMEM, complaint);
    };
    if (const auto found = groups.find(group); found != groups.end()) {
      const Members& members = found->second;
      return require_within(members.count(user.uid), members.size(), ipc::kMaxGroupMembers,
                            "the group has max_mcast_qp_attach members, or this user has its share of those");
    }
    const auto is_own = [&](const auto& item) { return item.second.contains(user.uid); };
    require_within(std::ranges::count_if(groups, is_own), groups.size(), ipc::kMaxGroups,
                   "the device is in max_mcast_grp groups, or this user has its share of those");
  }

  // Throws ipc::Error.
  void join(const net::Device& device, const wire::Gid& group, const User& user) {
    auto& groups = groups_[device.number];
    if (!groups.contains(group)) network_.join(device, group);
    groups[group].insert(user.uid);
  }

  void leave(const net::Device& device, const wire::Gid& group, const User& user) {
    auto& groups = groups_[device.number];
    Members& members = groups.at(group);
    ROCED_ASSERT(members.contains(user.uid));
    members.erase(members.find(user.uid));
    if (!members.empty()) return;
    groups.erase(group);
    network_.leave(device, group);
  }

 private:
  using Members = std::multiset<uint32_t>;  // the user of each QP

  net::Network& network_;
  std::array<std::map<wire::Gid, Members>, ipc::kMaxDevices> groups_;
};

}  // namespace roced::control
