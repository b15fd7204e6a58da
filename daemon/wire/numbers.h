// The 24-bit numbers of the transport headers.
#pragma once

#include <cstdint>

namespace roced::wire {

constexpr uint32_t kMask24 = 0xFFFFFF;

enum class Qpn : uint32_t {};
constexpr uint32_t value(Qpn qpn) { return static_cast<uint32_t>(qpn); }
constexpr Qpn kManagementQpn{1}, kMulticastQpn{kMask24};

// A packet sequence number. It wraps, so it has a distance but no order.
class Psn {
 public:
  static constexpr uint32_t kHalfRange = 1U << 23;

  constexpr Psn() = default;
  constexpr explicit Psn(uint64_t value) : value_(value & kMask24) {}

  constexpr uint32_t value() const { return value_; }
  constexpr Psn operator+(uint32_t steps) const { return Psn(value_ + steps); }
  constexpr Psn previous() const { return Psn(value_ - 1); }
  // How many steps forward lead from `earlier` to this.
  constexpr uint32_t since(Psn earlier) const { return (value_ - earlier.value_) & kMask24; }
  constexpr bool operator==(const Psn&) const = default;

 private:
  uint32_t value_ = 0;
};

}  // namespace roced::wire
