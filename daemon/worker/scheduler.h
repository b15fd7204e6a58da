#pragma once

#include <span>
#include <vector>

#include "daemon/transport/copies/finish.h"
#include "daemon/worker/qp_table.h"
#include "daemon/worker/user_lines.h"

namespace roced::worker {

// Decides which of one worker's QPs run. Like the protocol it reads no clock, so the simulator drives it too.
//
// A QP is active, and has its send queue polled, from any event until it has been idle for kLinger. Then it is
// parked, and costs nothing until a doorbell, a frame or its deadline. After kColdAfter it gives back its scratch
// memory too. A link is shared among users first, and then among each user's QPs.
//
// A client posts and then looks whether it must ring, with no fence between: a fence would wait for the entry's cache
// line to come from this core. So its entry may show only after it has looked, by as long as a store takes, which is
// microseconds at most. The client is therefore told to ring well before polling stops, and going cold looks at the
// send queue once more.
class Scheduler {
 public:
  static constexpr transport::Time kLinger = std::chrono::microseconds(100);
  static constexpr transport::Time kAskAfter = std::chrono::microseconds(20);
  // Asking and ringing cost as much as many polls, so a QP that posts again soon after is asked later the next time.
  static constexpr transport::Time kSporadicAskAfter = std::chrono::microseconds(100);
  static constexpr transport::Time kColdAfter = std::chrono::milliseconds(500);

  // There is one sink for each link.
  Scheduler(transport::Runtime& runtime, const std::vector<transport::FrameSink*>& sinks);

  transport::Runtime& runtime() const { return runtime_; }
  QpTable& qps() { return qps_; }

  void attach(ScheduledQp& qp);
  void detach(ScheduledQp& qp);
  // Gives it a turn for every kind of work. Call this after changing a QP from outside.
  [[gnu::noinline]] void activate(ScheduledQp& qp);
  // A slot that holds no QP is ignored.
  void doorbell(uint32_t slot);

  // Due when a QP has taken a packet.
  void touch(ScheduledQp& qp) {
    if ((qp.pending & transport::kTouched) != 0) return;
    qp.pending |= transport::kTouched;
    touched_.push_back(&qp);
  }
  // Settles the QPs that have taken packets, and then gives a turn to each that has work, as far as the sinks have
  // room. Returns whether any made progress.
  bool run();

  // For a context that is ending, and whose keys are dead.
  void close(transport::CopyQueue& queue);

  // For a take-over. Nothing that a client can see is written until `go_on_after`.
  // Does all that `run` would for the packets that have been taken, and sends the events that are held back.
  void settle();
  // As `attach`, for a QP that is yet to be loaded.
  void adopt(ScheduledQp& qp);
  void carry(state::Image& image, ScheduledQp& qp);
  void carry(state::Image& image, transport::CopyQueue& queue);
  // In whichever daemon goes on.
  void go_on_after(transport::Time pause);

  bool has_active() const;
  // Of the parked QPs.
  transport::Time next_deadline() const;

 private:
  // A parked QP's deadline does not change.
  struct ByDeadline {
    bool operator()(const ScheduledQp& a, const ScheduledQp& b) const { return a.wake_time() < b.wake_time(); }
  };
  using Timers =
      boost::intrusive::multiset<ScheduledQp,
                                 boost::intrusive::member_hook<ScheduledQp, TimerHook, &ScheduledQp::timer>,
                                 boost::intrusive::constant_time_size<false>, boost::intrusive::compare<ByDeadline>>;

  void wake(ScheduledQp& qp);
  bool finish_copies();
  [[gnu::noinline]] void resume_polling(ScheduledQp& qp);
  void settle_touched();
  void note_progress(ScheduledQp& qp) const;
  transport::Time next_idle_release() const {
    return parked_.empty() ? transport::kNever : parked_.front().watch_until;
  }
  void release_idle_qp();
  void note_idle_turn(ScheduledQp& qp);
  [[gnu::noinline]] bool finish_unshared_copies();
  bool run_link(uint32_t link);
  [[gnu::noinline]] bool run_shared_link(uint32_t link);
  // With `counted`, it adds what the QPs send to `sent`. GCC takes a template's attributes from here alone.
  template <bool counted>
  [[gnu::flatten, gnu::noinline]] bool run_line(QpList& active, transport::FrameSink& sink, transport::Traffic* sent);
  bool run_qp(ScheduledQp& qp, transport::FrameSink& sink);

  transport::Runtime& runtime_;
  std::vector<transport::FrameSink*> sinks_;  // by link
  UserLines active_;
  QpTable qps_;
  std::vector<ScheduledQp*> touched_;  // never grows
  std::vector<ScheduledQp*> warm_;     // of those that have been carried
  QpList parked_;                      // until they go cold
  Timers timers_;
  const transport::WakeQp wake_ = [this](transport::QueuePair& qp) { wake(static_cast<ScheduledQp&>(qp)); };
  bool copies_go_first_ = false;  // their frames have found a link full
};

}  // namespace roced::worker
