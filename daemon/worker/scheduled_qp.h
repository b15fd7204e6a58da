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

  enum class Notice : uint8_t { kNone, kGiven, kTimed };
  Notice notice = Notice::kNone;  // to the client, that the QP is about to be parked
  bool settled = false;           // a turn would find nothing to do
  bool sporadic = false;          // it has had work between a notice and being parked

  ListHook active;
  ListHook waiting;  // while active, for the end of the burst; while parked, to go cold
  TimerHook timer;
  transport::Time last_progress{};
};

}  // namespace roced::worker
