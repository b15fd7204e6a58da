#include "daemon/transport/congestion.h"

#include <cmath>

namespace roced::transport {
namespace {

// A QP that was kept waiting for its turn may make up for this much time, and no more.
constexpr Time kLongestBurst = std::chrono::microseconds(10);

void count_step(uint16_t& steps) { steps += steps != UINT16_MAX ? 1 : 0; }

}  // namespace

void Pacer::on_cnp(const CongestionSettings& settings, Time now) {
  if (limiting_) catch_up(settings, now);
  if (limiting_) {
    alpha_ *= static_cast<float>(std::pow(1 - settings.gain, (now - last_cnp_) / settings.alpha_period));
  } else {
    *this = {};
    limiting_ = true;
    rate_ = static_cast<float>(settings.line_rate);
    next_send_ = now;
  }
  target_ = rate_;
  rate_ = std::max(rate_ * (1 - alpha_ / 2), static_cast<float>(settings.least_rate));
  alpha_ = static_cast<float>((1 - settings.gain) * alpha_ + settings.gain);
  timer_steps_ = byte_steps_ = 0;
  bytes_ = 0;
  last_cnp_ = last_increase_ = now;
}

uint32_t Pacer::allowance(const CongestionSettings& settings, Time now, uint32_t packet_bytes) {
  catch_up(settings, now);
  if (now < next_send_) return 0;
  next_send_ = std::max(next_send_, now - kLongestBurst);
  return 1 + static_cast<uint32_t>(static_cast<float>((now - next_send_).count()) * rate_ / 8e9F /
                                   static_cast<float>(packet_bytes));
}

void Pacer::on_sent(const CongestionSettings& settings, uint32_t bytes) {
  next_send_ += Time(std::llround(8e9F * static_cast<float>(bytes) / rate_));
  const uint32_t step = std::min<uint64_t>(settings.increase_bytes, INT32_MAX);
  for (bytes_ += bytes; bytes_ >= step; bytes_ -= step) {
    count_step(byte_steps_);
    increase(settings);
  }
}

void Pacer::catch_up(const CongestionSettings& settings, Time now) {
  // A QP that has been idle for this many periods starts afresh, which bounds the work here.
  constexpr int64_t kForgetAfter = 4096;
  if ((now - last_increase_) / settings.increase_period > kForgetAfter && now >= next_send_) limiting_ = false;
  for (; limiting_ && now - last_increase_ >= settings.increase_period; last_increase_ += settings.increase_period) {
    count_step(timer_steps_);
    increase(settings);
  }
}

void Pacer::increase(const CongestionSettings& settings) {
  if (std::min(timer_steps_, byte_steps_) > settings.fast_recovery_steps) {
    target_ += static_cast<float>(settings.hyper_step);
  } else if (std::max(timer_steps_, byte_steps_) > settings.fast_recovery_steps) {
    target_ += static_cast<float>(settings.additive_step);
  }
  rate_ = (rate_ + target_) / 2;
  if (rate_ >= static_cast<float>(settings.line_rate)) limiting_ = false;
}

}  // namespace roced::transport
