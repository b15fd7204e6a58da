#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "ipc/quotas.h"
#include "ipc/support/error.h"

namespace roced::control {

// A limit on how much of something may be held. A client's quota draws on its user's, and that on the daemon's.
class Quota {
 public:
  // Gives back what it took when it is destroyed.
  class Charge {
   public:
    Charge(Quota& quota, uint64_t amount) : quota_(&quota), amount_(amount) {}
    Charge(Charge&& other) noexcept : quota_(std::exchange(other.quota_, nullptr)), amount_(other.amount_) {}
    Charge& operator=(Charge&&) = delete;
    ~Charge() {
      for (Quota* quota = quota_; quota != nullptr; quota = quota->parent_) quota->used_ -= amount_;
    }

    uint64_t amount() const { return amount_; }

   private:
    Quota* quota_;
    uint64_t amount_;
  };

  // While it lasts no limit holds, since what clients had under the last daemon is theirs to keep.
  struct Waiver {
    Waiver() { is_waived = true; }
    Waiver(const Waiver&) = delete;
    Waiver& operator=(const Waiver&) = delete;
    ~Waiver() { is_waived = false; }
  };

  Quota(const char* what, uint64_t limit) : what_(what), limit_(limit) {}
  Quota(Quota& parent, uint64_t limit) : what_(parent.what_), limit_(limit), parent_(&parent) {}
  // A user's. With `leaves_some` it is held to ipc::user_share.
  static Quota for_user(Quota& daemons, bool leaves_some) {
    Quota quota(daemons, UINT64_MAX);
    quota.leaves_some_ = leaves_some;
    return quota;
  }

  // Throws ipc::Error with ENOMEM.
  Charge take(uint64_t amount = 1) {
    for (const Quota* quota = this; quota != nullptr && !is_waived; quota = quota->parent_) {
      if (quota->leaves_some_) quota->check_share(amount);
      if (amount <= quota->room()) continue;
      throw ipc::Error(ENOMEM, std::string(quota->parent_ != nullptr ? "this context" : "the daemon") +
                                   " has reached its limit of " + std::to_string(quota->limit_) + " " + what_);
    }
    for (Quota* quota = this; quota != nullptr; quota = quota->parent_) quota->used_ += amount;
    return {*this, amount};
  }

  uint64_t used() const { return used_; }

 private:
  static inline bool is_waived = false;

  uint64_t room() const { return limit_ - std::min(used_, limit_); }
  void check_share(uint64_t amount) const {
    const uint64_t most = ipc::user_share(parent_->limit_, parent_->used_ - used_);
    if (used_ <= most && amount <= most - used_) return;
    throw ipc::Error(ENOMEM, "this user has reached its share of the daemon's " + std::string(what_) +
                                 ", which is now " + std::to_string(most));
  }

  const char* what_;
  uint64_t limit_, used_ = 0;
  Quota* parent_ = nullptr;
  bool leaves_some_ = false;
};

}  // namespace roced::control
