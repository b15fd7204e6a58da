#include "daemon/transport/requester/peer_window.h"

#include <utility>

namespace roced::transport {
namespace {

using namespace std::chrono_literals;

// Hosts that share their processors answer late by milliseconds, with no queue on the path. So an ordinary window is
// kept until the queue is long enough to threaten an ACK timeout, and only a larger one must keep it short.
constexpr uint32_t kOrdinaryWindow = 256;
constexpr uint32_t kSmallWindow = 16;  // only heavy loss takes it lower
constexpr Time kShortQueue = 500us, kLongQueue = 8ms;
// If shrinking has stopped, and the delay lasts for this many rounds, it is the path that has become longer.
constexpr uint32_t kRoundsOfLongerPath = 8;

}  // namespace

void PeerWindow::on_round_trip(Time now, Time sample) {
  // One stall of either host should count for at most a few times the mean.
  round_trip_ =
      round_trip_ == Time{} ? sample : round_trip_ + (std::min(sample, 4 * round_trip_ + 20us) - round_trip_) / 8;
  latest_ = sample;
  base_ = std::min(base_, sample);
  shortest_ = std::min(shortest_, sample);
  if (now >= round_end_) end_round(now);
}

void PeerWindow::on_lost(Time now, uint32_t count) {
  lost_ += count;
  if (now >= round_end_ + round_trip_) end_round(now);  // a QP that only resends measures nothing
}

void PeerWindow::on_stall() { shrink(0.5, kSmallWindow); }

void PeerWindow::end_round(Time now) {
  const Time shortest = std::exchange(shortest_, kNever);
  const bool heavy_loss = lost_ >= 4 && lost_ * 16 > sent_;
  held_back_ &= lost_ == 0 || packets_ >= kSmallWindow;
  if (heavy_loss) {
    shrink(lost_ * 4 > sent_ ? 0.5 : 0.7, least_);
  } else if (shortest != kNever && round_end_ != Time{}) {  // the first packet met no queue of the window's
    follow_delay(shortest);
  }
  if (heavy_loss || sent_ >= 64) sent_ = lost_ = 0;
  held_back_ = false;
  round_end_ = now + (shortest != kNever ? shortest : round_trip_);
}

void PeerWindow::follow_delay(Time shortest) {
  const Time empty = base_ + base_ / 4;
  const bool long_queue = shortest > empty + kLongQueue;
  if (long_queue || (packets_ >= kOrdinaryWindow && shortest > empty + kShortQueue)) {
    const uint32_t floor = long_queue ? kSmallWindow : kOrdinaryWindow;
    if (++slow_rounds_ >= kRoundsOfLongerPath && packets_ <= floor) base_ = shortest;
    const Time allowed = empty + (long_queue ? kLongQueue : kShortQueue);
    if (slow_rounds_ > 1) shrink(std::max(0.5, std::chrono::duration<double>(allowed) / shortest), floor);
    return;
  }
  slow_rounds_ = 0;
  if (!held_back_) return;
  const bool doubling = starting_ && shortest < empty + kLongQueue / 4;
  const uint32_t most = packets_ < kOrdinaryWindow ? kOrdinaryWindow : kLargestWindow;
  packets_ = std::min(packets_ + (doubling ? packets_ : packets_ / 8 + 1), most);
}

void PeerWindow::shrink(double factor, uint32_t floor) {
  starting_ = false;
  packets_ = std::max({static_cast<uint32_t>(packets_ * factor), std::min(packets_, floor), least_});
}

}  // namespace roced::transport
