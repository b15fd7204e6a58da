#pragma once

#include <algorithm>

#include "daemon/transport/recovery_settings.h"
#include "daemon/transport/time.h"

namespace roced::transport {

// How many packets all of a worker's QPs together may have in flight to one peer. It is judged once in each round trip:
// it grows while it holds QPs back, and shrinks when a queue builds up or many packets are lost. Scattered loss says
// nothing about the path's capacity, and leaves it alone.
class PeerWindow {
 public:
  explicit PeerWindow(const RecoverySettings& settings)
      : least_(settings.least_window), packets_(settings.first_window) {}

  uint32_t packets() const { return packets_; }
  // Smoothed; zero until one has been measured.
  Time round_trip() const { return round_trip_; }

  // The same, but at once when a queue has grown.
  Time longest_round_trip() const { return std::max(round_trip_, latest_); }

  void on_sent(uint64_t count) { sent_ += count; }
  void on_held_back() { held_back_ = true; }
  void on_round_trip(Time now, Time sample);
  void on_lost(Time now, uint32_t count);
  void on_stall();

 private:
  void end_round(Time now);
  void follow_delay(Time shortest);
  void shrink(double factor, uint32_t floor);

  const uint32_t least_;
  uint32_t packets_;
  Time round_trip_{}, latest_{}, base_ = kNever;  // the last is the path's with no queue
  bool starting_ = true;
  uint32_t slow_rounds_ = 0;  // in a row

  // Of the present round.
  Time round_end_{}, shortest_ = kNever;
  bool held_back_ = false;
  // Since there were last enough to judge by.
  uint64_t sent_ = 0, lost_ = 0;
};

}  // namespace roced::transport
