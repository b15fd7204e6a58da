#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "ipc/support/assert.h"
#include "ipc/support/error.h"

namespace roced::control {

// A limit on how much of something may be held. A client's quota draws on the daemon's.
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

   private:
    Quota* quota_;
    uint64_t amount_;
  };

  Quota(const char* what, uint64_t limit) : what_(what), limit_(limit) {}
  Quota(Quota& parent, uint64_t limit) : what_(parent.what_), limit_(limit), parent_(&parent) {}

  // Throws ipc::Error with ENOMEM.
  Charge take(uint64_t amount = 1) {
    for (const Quota* quota = this; quota != nullptr; quota = quota->parent_) {
      ROCED_ASSERT(quota->used_ <= quota->limit_);
      if (amount <= quota->limit_ - quota->used_) continue;
      throw ipc::Error(ENOMEM, std::string(quota->parent_ != nullptr ? "this context" : "the daemon") +
                                   " has reached its limit of " + std::to_string(quota->limit_) + " " + what_);
    }
    for (Quota* quota = this; quota != nullptr; quota = quota->parent_) quota->used_ += amount;
    return {*this, amount};
  }

  uint64_t used() const { return used_; }

 private:
  const char* what_;
  uint64_t limit_, used_ = 0;
  Quota* parent_ = nullptr;
};

}  // namespace roced::control
