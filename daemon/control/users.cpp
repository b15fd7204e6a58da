#include "daemon/control/users.h"

#include <algorithm>

namespace roced::control {

std::shared_ptr<User> Users::find(uint32_t uid, bool privileged) {
  size_t present = 0;
  for (const std::weak_ptr<User>& slot : users_) {
    std::shared_ptr<User> user = slot.lock();
    if (user && user->uid == uid) return user;
    present += user ? 1 : 0;
  }
  ipc::require(privileged || present < kMost, EUSERS, "the daemon is serving as many users as it can");
  const size_t number = std::ranges::find_if(users_, &std::weak_ptr<User>::expired) - users_.begin();
  users_.resize(std::max(users_.size(), number + 1));
  const auto setting = [uid](const std::map<uint32_t, uint64_t>& table) {
    return table.at(table.contains(uid) ? uid : Protection::kOtherUsers);
  };
  transport::Tenant& tenant = tenants_.at(number);
  tenant.weight = setting(protection_.weights);
  tenant.bits_per_second = setting(protection_.bits_per_second);
  std::ranges::fill(tenant.paid_until, transport::Time{});
  auto user = std::make_shared<User>(uid, number, quotas_, privileged);
  users_[number] = user;
  return user;
}

}  // namespace roced::control
