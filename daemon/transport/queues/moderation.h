// CQ moderation: an armed CQ's event waits for a number of completions, or for some time after the first.
#pragma once

#include <boost/intrusive/set.hpp>
#include <functional>

#include "daemon/transport/time.h"

namespace roced::transport {

// One worker's timers for the events that it holds back.
class ModerationTimers {
 public:
  Time next_deadline() const { return waiting_.empty() ? kNever : waiting_.begin()->due; }
  // Sends the events whose time has come.
  void expire(Time now) {
    while (next_deadline() <= now) {
      Timer& timer = *waiting_.begin();
      timer.unlink();
      timer.send_event();
    }
  }

 private:
  friend class Moderation;

  struct Timer : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    bool operator<(const Timer& other) const { return due < other.due; }

    Time due{};
    std::function<void()> send_event;
  };

  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> waiting_;
};

// The moderation of one lane of a CQ. Only that lane's worker may use it.
class Moderation {
 public:
  Moderation(ModerationTimers& timers, uint32_t count, Time period, std::function<void()> send_event)
      : timers_(timers), count_(count), period_(period) {
    timer_.send_event = std::move(send_event);
  }

  // For completions that would otherwise send the event at once.
  void add(Time now, uint32_t completions = 1) {
    if (!timer_.is_linked()) {
      held_ = 0;
      timer_.due = now + period_;
      timers_.waiting_.insert(timer_);
    }
    held_ += completions;
    if (held_ >= count_) release();
  }
  // Sends the event, if one is held back.
  void release() {
    if (!timer_.is_linked()) return;
    timer_.unlink();
    timer_.send_event();
  }

 private:
  ModerationTimers& timers_;
  ModerationTimers::Timer timer_;
  uint32_t count_, held_ = 0;
  Time period_;
};

}  // namespace roced::transport
