#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "daemon/transport/time.h"

namespace roced::transport {

// Decides when to ask a silent peer what it has, long before the ACK timeout would, and times the round trip.
//
// A probe is an empty WRITE under a PSN that is already acknowledged. Any responder takes it for a duplicate, executes
// nothing, and acknowledges all that it has executed, behind any responses that it owes. So a probe that proves
// needless costs two small frames, and never makes a READ run again. Where the answer could not be trusted, the
// probe is the oldest packet in flight instead; see may_be_empty.
class LossProbe {
 public:
  struct Times {
    Time now;
    Time round_trip;   // zero if it is not known
    Time ack_timeout;  // kNever for no probes
  };

  // kNever while nothing is in flight.
  Time due() const { return due_; }
  // Whether an ACK that brings no progress proves a loss.
  bool awaits_answer() const { return awaits_answer_; }

  // Soft-RoCE answers a duplicate with the PSN of the last SEND, WRITE or atomic that it executed, even if that was
  // before a reset. Such an ACK could complete requests that never arrived. So the PSN must be known to be of this
  // connection, and too recent to have come round again.
  bool may_be_empty() const { return peer_is_roced_ || has_recent_ack_; }
  // How far before `unacknowledged` an answer may end, since that ACK may lie before READs.
  uint32_t most_behind(uint64_t unacknowledged) const { return has_recent_ack_ ? unacknowledged - after_ack_ : 0; }
  // An ACK has named the packet before `end`.
  void on_ack(uint64_t end) {
    after_ack_ = end;
    has_recent_ack_ = true;
  }
  // Returns whether that is news.
  bool on_peer_is_roced() { return !std::exchange(peer_is_roced_, true); }

  // Packets from `first` on have been sent. Those sent before cannot be timed: which copy would the ACK be for?
  void on_sent(const Times& times, uint64_t first, bool fresh) {
    if (fresh && timed_since_ == kNever) {
      timed_since_ = times.now;
      timed_ = first;
    }
    if (due_ == kNever) arm(times);
  }

  // The peer has had a packet before `end`. Gives a round trip if that includes the one being timed, and else zero.
  // GCC copies an optional through the stack, which waits for every store of the payload that was just placed.
  Time on_arrival(Time now, uint64_t end) {
    if (timed_since_ == kNever || end <= timed_) return {};
    return std::max(now - std::exchange(timed_since_, kNever), Time(1));
  }

  void on_progress(const Times& times, uint64_t unacknowledged, bool more_in_flight) {
    if (static_cast<uint32_t>(unacknowledged - after_ack_) > kRecent) has_recent_ack_ = false;
    doublings_ = 0;
    due_ = kNever;
    if (more_in_flight) arm(times);
    // An answer that stops short of what went before the probe is suspect, so ask again at once, but only once.
    if (awaits_answer_ && more_in_flight && unacknowledged < probed_) due_ = times.now;
    awaits_answer_ = false;
  }

  // `next` is one past the last packet sent.
  void on_probe(const Times& times, uint64_t next) {
    probed_ = doublings_ == 0 && next == probed_ ? 0 : next;
    awaits_answer_ = true;
    doublings_ = std::min<uint8_t>(doublings_ + 1, kMostDoublings);
    arm(times);
  }

  // A probe is due, but would say nothing yet.
  void postpone(const Times& times) {
    doublings_ = std::min<uint8_t>(doublings_ + 1, kMostDoublings);
    arm(times);
  }

  // Whatever was in flight is to be sent again.
  void on_go_back() {
    due_ = timed_since_ = kNever;
    awaits_answer_ = false;
  }

  // This end has stood still for so long.
  void make_up_for(Time pause) {
    due_ = later_by(due_, pause);
    timed_since_ = later_by(timed_since_, pause);
  }

 private:
  static constexpr Time kShortestWait = std::chrono::microseconds(20);
  static constexpr uint8_t kMostDoublings = 16;
  static constexpr uint32_t kRecent = 1 << 22;  // packets

  // Behind a full queue most tries fail, so a QP needs many more of them than it has retries.
  static constexpr int kProbesPerTimeout = 16;

  void arm(const Times& times) {
    if (times.ack_timeout == kNever) return;
    const Time least = std::max(2 * times.round_trip, kShortestWait), longest = times.ack_timeout / kProbesPerTimeout;
    const Time wait = times.round_trip == Time{} ? longest : std::min(least * (1 << doublings_), longest);
    due_ = times.now + std::max(least, wait);
  }

  Time due_ = kNever, timed_since_ = kNever;
  uint64_t timed_ = 0, probed_ = 0;
  uint32_t after_ack_ = 0;
  uint8_t doublings_ = 0;
  bool awaits_answer_ = false, has_recent_ack_ = false, peer_is_roced_ = false;
};

}  // namespace roced::transport
