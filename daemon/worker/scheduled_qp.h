#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

#include "daemon/transport/queue_pair.h"

namespace roced::worker {

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
using ListHook = boost::intrusive::list_member_hook<AutoUnlink>;
using TimerHook = boost::intrusive::set_member_hook<AutoUnlink, boost::intrusive::optimize_size<true>>;

// A QP with its place in one worker's lists.
struct ScheduledQp : transport::QueuePair {
  using QueuePair::QueuePair;

  // On the way from polling its send queue to parking it. See Scheduler.
  enum class Watch : uint8_t {
    kPolled,
    kAsked,  // the client has been asked to ring the doorbell
    kTimed,  // and the clock has been read since
    kParked,
  };
  // It has been idle for long, and waits for nothing but a doorbell or a frame.
  bool is_cold() const { return !listed.is_linked() && !timer.is_linked() && !share.waiting && copying == 0; }

  Watch watch = Watch::kParked;
  bool sporadic = false;  // it has had work between the asking and being parked

  ListHook listed;  // with the active QPs of its link, or while it is parked with those that have yet to go cold
  transport::Time next_look{};    // until then it needs nothing but for pending work
  transport::Time watch_until{};  // when `watch` moves on, or it goes cold
  TimerHook timer;
};

}  // namespace roced::worker
