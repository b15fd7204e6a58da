#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/control/daemon_quotas.h"
#include "daemon/transport/tenant.h"

namespace roced::control {

// What all the contexts of one user id share. It lasts while any of them, or any QP that they made, does.
struct User {
  User(uint32_t id, uint16_t number, DaemonQuotas& all, bool is_privileged)
      : uid(id), tenant(number), privileged(is_privileged), quotas(all, !privileged) {}

  const uint32_t uid;
  const uint16_t tenant;
  const bool privileged;  // and so not held to a share of the daemon's totals
  DaemonQuotas quotas;
};

class Users {
 public:
  // Apart from root and the daemon's own user.
  static constexpr size_t kMost = 1024;

  Users(const Protection& protection, DaemonQuotas& quotas) : protection_(protection), quotas_(quotas) {}

  // Throws ipc::Error with EUSERS.
  std::shared_ptr<User> find(uint32_t uid, bool privileged);
  std::span<transport::Tenant> tenants() { return tenants_; }

 private:
  const Protection& protection_;
  DaemonQuotas& quotas_;
  std::vector<transport::Tenant> tenants_{kMost + 2};
  std::vector<std::weak_ptr<User>> users_;  // by tenant
};

}  // namespace roced::control
