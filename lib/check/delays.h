#pragma once

#include <chrono>
#include <random>

namespace roced::lib::check {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kLongestDelay(1000);

// Chooses when one queue is slow. The first occasions all are, so that a short test meets a delay. Later ones grow
// rare, so that a long job is not slowed much.
class Delays {
 public:
  Delays(bool enabled, uint64_t seed) : random(seed), enabled_(enabled) {}

  // For the next occasion. It is often zero.
  std::chrono::microseconds next() {
    constexpr uint64_t kAlways = 32, kRarest = 512;
    if (!enabled_ || random() % std::min(++occasions_, kAlways * kRarest) >= kAlways) return {};
    const auto longest = static_cast<uint64_t>(kLongestDelay.count());
    return std::chrono::microseconds(longest / 10 + random() % (longest - longest / 10));
  }

  std::minstd_rand random;

 private:
  bool enabled_;
  uint64_t occasions_ = 0;
};

}  // namespace roced::lib::check
