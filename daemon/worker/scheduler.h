#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <span>
#include <vector>

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::worker {

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

struct ScheduledQp : transport::QueuePair {
  using QueuePair::QueuePair;

  boost::intrusive::list_member_hook<AutoUnlink> active, owing;
  boost::intrusive::set_member_hook<AutoUnlink> timer;
  transport::Time last_progress{};
};

// Decides which of one worker's QPs run. Like the protocol it reads no clock, so the simulator drives it too.
//
// A QP is active, and has its send queue polled, from any event until it has been idle for kLinger. Then it is
// parked, and costs nothing until a doorbell, a frame or its deadline.
class Scheduler {
 public:
  static constexpr transport::Time kLinger = std::chrono::microseconds(100);

  // There is one sink for each link.
  Scheduler(transport::Context& context, const std::vector<transport::FrameSink*>& sinks);

  void attach(ScheduledQp& qp);
  void detach(ScheduledQp& qp);
  // Also call this after changing a QP from outside.
  void activate(ScheduledQp& qp);
  // A slot that holds no QP is ignored.
  void doorbell(uint32_t slot);

  void receive(uint32_t link, std::span<const uint8_t> frame);
  // Gives active QPs a turn each, as far as the sinks have room. Returns whether any made progress.
  bool run();

  bool has_active() const;
  // Of the parked QPs.
  transport::Time next_deadline() const;

 private:
  template <auto hook>
  using List = boost::intrusive::list<
      ScheduledQp, boost::intrusive::member_hook<ScheduledQp, boost::intrusive::list_member_hook<AutoUnlink>, hook>,
      boost::intrusive::constant_time_size<false>>;

  // A parked QP's deadline does not change.
  struct ByDeadline {
    bool operator()(const ScheduledQp& a, const ScheduledQp& b) const {
      return a.requester.deadline < b.requester.deadline;
    }
  };
  using Timers = boost::intrusive::multiset<
      ScheduledQp,
      boost::intrusive::member_hook<ScheduledQp, boost::intrusive::set_member_hook<AutoUnlink>, &ScheduledQp::timer>,
      boost::intrusive::constant_time_size<false>, boost::intrusive::compare<ByDeadline>>;

  struct Link {
    transport::FrameSink* sink = nullptr;
    List<&ScheduledQp::active> active;
  };

  void send_acknowledgements();
  bool run_link(Link& link);
  transport::Progress run_qp(ScheduledQp& qp, transport::FrameSink& sink);

  transport::Context& context_;
  std::vector<Link> links_;
  std::vector<ScheduledQp*> slots_;
  List<&ScheduledQp::owing> owing_;
  Timers timers_;
  wire::Packet packet_;  // reused, because clearing one for every frame costs a twentieth of the small-message rate
};

}  // namespace roced::worker
