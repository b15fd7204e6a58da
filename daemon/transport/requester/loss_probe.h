#pragma once

#include <algorithm>
#include <cstdint>

#include "daemon/transport/time.h"

namespace roced::transport {

// Decides when to ask a silent peer what it has, long before the ACK timeout would.
//
// A probe is an empty WRITE under a PSN that is already acknowledged. Any responder takes it for a duplicate, executes
// nothing, and acknowledges all that it has executed, behind any responses that it owes. So a probe that proves
// needless costs two small frames, and never makes a READ run again.
class LossProbe {
 public:
  // kNever while nothing is in flight.
  Time due() const { return due_; }
  // Whether an ACK that brings no progress proves a loss.
  bool awaits_answer() const { return awaits_answer_; }
  Time round_trip() const { return round_trip_; }

  // Packets from `first` on have been sent. Those sent before cannot be timed: which copy would the ACK be for?
  void on_sent(Time now, uint64_t first, bool fresh, Time ack_timeout) {
    longest_wait_ = ack_timeout / kProbesPerTimeout;
    if (fresh && timed_since_ == kNever) {
      timed_since_ = now;
      timed_ = first;
    }
    if (due_ == kNever) arm(now);
  }

  void on_progress(Time now, uint64_t unacknowledged, bool more_in_flight) {
    if (timed_since_ != kNever && unacknowledged > timed_) measure(now - timed_since_);
    doublings_ = 0;
    due_ = kNever;
    if (more_in_flight) arm(now);
    // An answer that stops short of what went before the probe is suspect, so ask again at once, but only once.
    if (awaits_answer_ && more_in_flight && unacknowledged < probed_) due_ = now;
    awaits_answer_ = false;
  }

  // `next` is one past the last packet sent.
  void on_probe(Time now, uint64_t next) {
    probed_ = doublings_ == 0 && next == probed_ ? 0 : next;
    awaits_answer_ = true;
    doublings_ = std::min<uint8_t>(doublings_ + 1, kMostDoublings);
    arm(now);
  }

  // Whatever was in flight is to be sent again.
  void on_go_back() {
    due_ = timed_since_ = kNever;
    awaits_answer_ = false;
  }

 private:
  static constexpr Time kShortestWait = std::chrono::microseconds(20);
  static constexpr uint8_t kMostDoublings = 16;

  // Behind a full queue most tries fail, so a QP needs many more of them than it has retries.
  static constexpr int kProbesPerTimeout = 16;

  void arm(Time now) {
    const Time least = std::max(2 * round_trip_, kShortestWait);
    const Time wait = round_trip_ == Time{} ? longest_wait_ : std::min(least * (1 << doublings_), longest_wait_);
    due_ = now + std::max(least, wait);
  }
  // One stall of either host should not make the next loss wait long, so a sample counts for at most a few times the
  // mean.
  void measure(Time sample) {
    timed_since_ = kNever;
    sample = std::max(sample, Time(1));
    round_trip_ = round_trip_ == Time{}
                      ? sample
                      : round_trip_ + (std::min(sample, 4 * round_trip_ + kShortestWait) - round_trip_) / 8;
  }

  Time due_ = kNever, round_trip_{}, longest_wait_{}, timed_since_ = kNever;
  uint64_t timed_ = 0, probed_ = 0;
  uint8_t doublings_ = 0;
  bool awaits_answer_ = false;
};

}  // namespace roced::transport
