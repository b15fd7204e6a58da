// How much a QP may have in flight, which follows loss, and how fast it may send, which follows ECN (DCQCN).
#pragma once

#include <algorithm>
#include <cstdint>

#include "daemon/transport/recovery_settings.h"
#include "daemon/transport/time.h"

namespace roced::transport {

// Where a QP's window starts, and as far as it grows once a peer that cannot repeat selectively has lost something.
constexpr uint32_t kSendWindow = 256;

// The bound on one QP's unacknowledged packets, and so on what going back costs. It grows by a fixed share of what is
// acknowledged, so that scattered loss costs little, and only heavy loss keeps it small.
class SendWindow {
 public:
  uint32_t packets() const { return parts_ / kParts; }
  void on_acknowledged(uint64_t count) { parts_ = std::min<uint64_t>(parts_ + count, most_parts_); }
  void on_go_back(bool selective) {
    most_parts_ = (selective ? kLargestWindow : kSendWindow) * kParts;
    parts_ = std::clamp<uint32_t>(parts_ / 2, kSmallest * kParts, most_parts_);
  }
  void on_selective_peer() { most_parts_ = kLargestWindow * kParts; }

 private:
  static constexpr uint32_t kParts = 4, kSmallest = 2;

  uint16_t parts_ = kSendWindow * kParts, most_parts_ = kLargestWindow * kParts;
};

// Rates are in bits a second. The increase is gentler than the DCQCN paper's 40 Mb/s every 55 us, with which 64 senders
// swing between a full queue and an idle link at 25 Gb/s and below.
struct CongestionSettings {
  uint64_t line_rate = 100'000'000'000;  // where a QP's rate starts, and above which it is no longer paced
  uint64_t least_rate = 10'000'000;
  uint64_t additive_step = 5'000'000, hyper_step = 200'000'000;
  Time cnp_interval = std::chrono::microseconds(50);  // between the CNPs that one QP sends
  Time alpha_period = std::chrono::microseconds(55), increase_period = std::chrono::microseconds(120);
  uint64_t increase_bytes = 10'000'000;
  uint64_t fast_recovery_steps = 5;
  double gain = 1.0 / 256;
};

// DCQCN's reaction point. Until the first CNP, and again once it is back at the line rate, it is not limiting, and
// nothing else need be called. It has no timers: each call catches up with the time that has passed.
class Pacer {
 public:
  bool is_limiting() const { return limiting_; }
  uint64_t bits_per_second() const { return static_cast<uint64_t>(rate_); }

  void on_cnp(const CongestionSettings& settings, Time now);
  // How many packets of `packet_bytes` may go now. If none, ask again at next_send.
  uint32_t allowance(const CongestionSettings& settings, Time now, uint32_t packet_bytes);
  Time next_send() const { return next_send_; }
  void on_sent(const CongestionSettings& settings, uint32_t bytes);

 private:
  void catch_up(const CongestionSettings& settings, Time now);
  void increase(const CongestionSettings& settings);

  bool limiting_ = false;
  float rate_ = 0, target_ = 0, alpha_ = 1;
  uint16_t timer_steps_ = 0, byte_steps_ = 0;  // they stop at their greatest value
  uint32_t bytes_ = 0;                         // since the last byte step
  Time last_cnp_{}, last_increase_{}, next_send_{};
};

}  // namespace roced::transport
