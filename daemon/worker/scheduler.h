#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "daemon/net/queues/frame.h"
#include "daemon/transport/copies/finish.h"
#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::worker {

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

using TimerHook = boost::intrusive::set_member_hook<AutoUnlink, boost::intrusive::optimize_size<true>>;

struct ScheduledQp : transport::QueuePair {
  using QueuePair::QueuePair;

  enum class Notice : uint8_t { kNone, kGiven, kTimed };
  Notice notice = Notice::kNone;  // to the client, that the QP is about to be parked
  bool settled = false;           // a turn would find nothing to do
  bool sporadic = false;          // it has had work between a notice and being parked

  boost::intrusive::list_member_hook<AutoUnlink> active;
  boost::intrusive::list_member_hook<AutoUnlink>
      waiting;  // while active, for the end of the burst; while parked, to go cold
  TimerHook timer;
  transport::Time last_progress{};
};

// Decides which of one worker's QPs run. Like the protocol it reads no clock, so the simulator drives it too.
//
// A QP is active, and has its send queue polled, from any event until it has been idle for kLinger. Then it is
// parked, and costs nothing until a doorbell, a frame or its deadline. After kColdAfter it gives back its scratch
// memory too.
//
// A client posts and then looks whether it must ring, with no fence between: a fence would wait for the entry's cache
// line to come from this core. So its entry may show only after it has looked, by as long as a store takes, which is
// microseconds at most. The client is therefore told to ring well before polling stops, and going cold looks at the
// send queue once more.
class Scheduler {
 public:
  static constexpr transport::Time kLinger = std::chrono::microseconds(100);
  static constexpr transport::Time kAskAfter = std::chrono::microseconds(20);
  // A notice and a doorbell cost as much as many polls, so a QP that posts again soon after one gets its next later.
  static constexpr transport::Time kSporadicAskAfter = std::chrono::microseconds(100);
  static constexpr transport::Time kColdAfter = std::chrono::milliseconds(500);

  // Takes a packet for QP1, or says why not.
  using ManagementHandler = std::function<wire::Drop(uint32_t link, const wire::Packet& packet)>;

  // There is one sink for each link.
  Scheduler(transport::Runtime& runtime, const std::vector<transport::FrameSink*>& sinks,
            ManagementHandler on_management = {});

  void attach(ScheduledQp& qp);
  void detach(ScheduledQp& qp);
  // Also call this after changing a QP from outside.
  [[gnu::noinline]] void activate(ScheduledQp& qp);
  // A QP must leave its multicast groups before it is detached.
  void join(ScheduledQp& qp, const wire::Gid& group);
  void leave(ScheduledQp& qp, const wire::Gid& group);
  // A slot that holds no QP is ignored.
  void doorbell(uint32_t slot);

  // Takes the frames through one stage after another: outer headers, ICRCs, the protocol, completions.
  void receive(std::span<const net::Frame> frames);
  // Queues a finished but unsealed frame from outside any QP. It is dropped if too many are waiting.
  void send(uint32_t link, std::vector<uint8_t> frame);
  // Gives active QPs a turn each, as far as the sinks have room. Returns whether any made progress.
  bool run();

  // For a context that is ending, and whose keys are dead.
  void close(transport::CopyQueue& queue);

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
    bool operator()(const ScheduledQp& a, const ScheduledQp& b) const { return a.wake_time() < b.wake_time(); }
  };
  using Timers =
      boost::intrusive::multiset<ScheduledQp,
                                 boost::intrusive::member_hook<ScheduledQp, TimerHook, &ScheduledQp::timer>,
                                 boost::intrusive::constant_time_size<false>, boost::intrusive::compare<ByDeadline>>;

  using ActiveList = List<&ScheduledQp::active>;

  // Frames whose outer headers are sound.
  struct Arrivals {
    size_t count = 0;
    std::array<wire::Covered, net::kBurst> packets;
    std::array<const net::Frame*, net::kBurst> frames;
    std::array<uint32_t, net::kBurst> icrcs;
  };

  size_t check_headers(std::span<const net::Frame> frames, Arrivals& arrivals);
  void run_protocol(const Arrivals& arrivals);
  void deliver(ScheduledQp& qp, uint32_t link);
  void wake(ScheduledQp& qp);
  bool finish_copies();
  bool needs_turn(const ScheduledQp& qp) const;
  [[gnu::noinline]] void receive_unowned(uint32_t link);
  bool send_management_frames();
  void send_acknowledgements();
  transport::Time next_idle_release() const {
    return idle_.empty() ? transport::kNever : idle_.front().last_progress + kColdAfter;
  }
  void release_idle_qp();
  void note_idle_turn(ScheduledQp& qp);
  bool run_link(uint32_t link);
  transport::Progress run_qp(ScheduledQp& qp, transport::FrameSink& sink);

  transport::Runtime& runtime_;
  std::vector<transport::FrameSink*> sinks_;  // both by link
  std::vector<ActiveList> active_;
  std::vector<ScheduledQp*> slots_;
  List<&ScheduledQp::waiting> heard_, idle_;
  Timers timers_;
  const transport::WakeQp wake_ = [this](transport::QueuePair& qp) { wake(static_cast<ScheduledQp&>(qp)); };
  bool copies_go_first_ = false;  // their frames have found a link full
  std::multimap<wire::Gid, ScheduledQp*> members_;
  ManagementHandler on_management_;
  std::vector<std::pair<uint32_t, std::vector<uint8_t>>> management_frames_;  // with their links
  wire::Packet packet_;  // reused, because clearing one for every frame costs a twentieth of the small-message rate
};

}  // namespace roced::worker
