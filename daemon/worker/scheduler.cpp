#include "daemon/worker/scheduler.h"

#include <sys/mman.h>

#include "daemon/transport/dispatch.h"
#include "daemon/transport/responder/replier.h"
#include "ipc/support/assert.h"

namespace roced::worker {
namespace {

using transport::Progress;

// Tells the client whether it must ring the doorbell. Receives need one only to be flushed.
void set_unwatched(ScheduledQp& qp, bool unwatched) {
  qp.sends.header().unwatched.store(unwatched ? 1 : 0, std::memory_order_relaxed);
  qp.receives.header().unwatched.store(unwatched && qp.state() == IBV_QPS_ERR ? 1 : 0, std::memory_order_relaxed);
}

bool is_watched(const ScheduledQp& qp) { return qp.active.is_linked() && qp.notice == ScheduledQp::Notice::kNone; }

void give_back_pages(std::span<uint8_t> memory) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  const uintptr_t first = ipc::round_up(start, page), end = (start + memory.size()) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

void give_back_spare_packets(transport::Runtime& runtime, const ScheduledQp& quiet) {
  give_back_pages(runtime.kept_responses.take_spare_memory(quiet.number, runtime.now));
  give_back_pages(runtime.held_packets.take_spare_memory());
  give_back_pages(runtime.backlogs.take_spare_memory());
}

}  // namespace

Scheduler::Scheduler(transport::Runtime& runtime, const std::vector<transport::FrameSink*>& sinks)
    : runtime_(runtime), sinks_(sinks), active_(sinks.size()) {
  runtime_.sinks = sinks_;
}

void Scheduler::attach(ScheduledQp& qp) {
  qps_.add(qp);
  set_unwatched(qp, true);
}

void Scheduler::detach(ScheduledQp& qp) {
  qps_.remove(qp);
  // The client may have seen a receive complete whose ACK is still owed.
  transport::send_replies(runtime_, qp, *sinks_[qp.link], 0);
  transport::release_shared(runtime_, qp);
  transport::abandon_copies(runtime_, qp);
  give_back_spare_packets(runtime_, qp);
  runtime_.peers.disconnect(qp);
  qp.active.unlink();
  qp.waiting.unlink();
  qp.timer.unlink();
}

void Scheduler::activate(ScheduledQp& qp) {
  ROCED_ASSERT(qps_.has(qp));  // only its owner runs a QP
  qp.timer.unlink();
  if (!qp.active.is_linked()) qp.waiting.unlink();
  qp.sporadic = qp.active.is_linked() && (qp.sporadic || qp.notice != ScheduledQp::Notice::kNone);
  qp.active.unlink();  // its link may have changed
  active_[qp.link].push_back(qp);
  qp.last_progress = runtime_.now;
  qp.notice = ScheduledQp::Notice::kNone;
  qp.settled = false;
  set_unwatched(qp, false);
}

void Scheduler::doorbell(uint32_t slot) {
  if (ScheduledQp* qp = qps_.in_slot_of(slot); qp != nullptr && !is_watched(*qp)) activate(*qp);
}

void Scheduler::touch(ScheduledQp& qp) {
  if (!is_watched(qp)) [[unlikely]]
    activate(qp);
  if (!qp.waiting.is_linked()) heard_.push_back(qp);
}

// One ACK for each QP of the last burst, ahead of all data, so that no peer waits for a busy link's round of turns.
void Scheduler::send_acknowledgements() {
  heard_.clear_and_dispose([&](ScheduledQp* qp) {
    qp->last_progress = runtime_.now;
    transport::end_deliveries(runtime_, *qp, *sinks_[qp->link]);
    qp->settled = qp->settled && transport::is_settled(*qp);
  });
}

bool Scheduler::run() {
  runtime_.completions.begin();
  send_acknowledgements();
  while (!timers_.empty() && timers_.begin()->wake_time() <= runtime_.now) activate(*timers_.begin());
  if (runtime_.peers.has_waiters())
    runtime_.peers.admit(runtime_.now, [this](transport::QueuePair& qp) { activate(static_cast<ScheduledQp&>(qp)); });
  runtime_.moderation_timers.expire(runtime_.now);
  bool progress = false;
  if (runtime_.now >= next_idle_release()) [[unlikely]] {
    release_idle_qp();
    progress = true;
  }
  if (runtime_.now >= runtime_.copy_queues.next_deadline()) [[unlikely]]
    give_back_pages(transport::free_idle_queue(runtime_));
  // A QP needs room in its link to submit a copy, though it takes none, so frames that were waiting go afterwards.
  if (copies_go_first_) progress |= finish_copies();
  for (uint32_t link = 0; link < active_.size(); link++) {
    if (!active_[link].empty()) progress |= run_link(link);
  }
  if (!runtime_.copy_queues.active.empty()) {
    runtime_.copy_queues.publish();
    progress |= finish_copies();
  }
  runtime_.completions.end(runtime_.now);
  return progress;
}

void Scheduler::wake(ScheduledQp& qp) {
  if (!is_watched(qp)) return activate(qp);
  qp.settled = false;
  qp.last_progress = runtime_.now;
}

bool Scheduler::finish_copies() {
  const Progress progress = transport::finish_copies(runtime_, wake_);
  copies_go_first_ = progress == Progress::kBlocked && !copies_go_first_;
  return progress == Progress::kMade;
}

void Scheduler::close(transport::CopyQueue& queue) { transport::close_queue(runtime_, queue, wake_); }

void Scheduler::release_idle_qp() {
  ScheduledQp& qp = idle_.front();
  idle_.pop_front();
  ROCED_ASSERT(!qp.active.is_linked());
  const bool overlooked = qp.sends.completed() == qp.sends.fetched() && qp.state() != IBV_QPS_SQD &&
                          qp.state() >= IBV_QPS_RTS && qp.sends.has_more();
  overlooked ? activate(qp) : give_back_pages(transport::spare_scratch(qp));
  runtime_.held_packets.close(qp.responder.held_requests);  // their sender has given up, or will go back
  give_back_spare_packets(runtime_, qp);
}

bool Scheduler::run_link(uint32_t link) {
  ActiveList& active = active_[link];
  transport::FrameSink& sink = *sinks_[link];
  bool progress = false;
  // Requests were written on another core. Asking for those of the next few QPs overlaps the cache misses.
  constexpr uint32_t kQpsAhead = 4;
  auto ahead = active.begin();
  const auto look_ahead = [&] {
    if (ahead != active.end()) (ahead++)->sends.prefetch();
  };
  for (uint32_t i = 0; i < kQpsAhead; i++) look_ahead();
  auto next = active.begin();
  do {
    look_ahead();
    progress |= run_qp(*next++, sink) == Progress::kMade;
  } while (next != active.end() && sink.room() != 0);
  if (next != active.end() && next != active.begin()) active.splice(active.end(), active, active.begin(), next);
  return progress;
}

// See Progress::kIdle. A QP that has stopped also flushes receives, which come with no doorbell while it is active.
bool Scheduler::needs_turn(const ScheduledQp& qp) const {
  return !qp.settled || qp.sends.has_more() || runtime_.now >= qp.wake_time() || qp.is_stopped() ||
         !runtime_.short_cuts;
}

Progress Scheduler::run_qp(ScheduledQp& qp, transport::FrameSink& sink) {
  Progress progress = Progress::kIdle;
  if (needs_turn(qp)) {
    progress = transport::take_turn(runtime_, qp, sink, transport::FrameSink::kCapacity);
    qp.settled = progress == Progress::kIdle || transport::is_settled(qp);
  }
  if (progress == Progress::kIdle) {
    note_idle_turn(qp);
    return progress;
  }
  qp.last_progress = runtime_.now;
  if (std::exchange(qp.notice, ScheduledQp::Notice::kNone) != ScheduledQp::Notice::kNone) set_unwatched(qp, false);
  return progress;
}

// After a turn that found nothing to do.
void Scheduler::note_idle_turn(ScheduledQp& qp) {
  using enum ScheduledQp::Notice;
  const transport::Time idle = runtime_.now - qp.last_progress;
  if (qp.notice == kNone && idle >= (qp.sporadic ? kSporadicAskAfter : kAskAfter)) {
    set_unwatched(qp, true);
    ipc::full_fence();
    qp.notice = kGiven;
    qp.last_progress = runtime_.now;
  } else if (qp.notice == kGiven && idle != transport::Time{}) {
    // Only a later reading of the clock is sure to follow the notice: the worker may have been held up before it.
    qp.notice = kTimed;
    qp.last_progress = runtime_.now;
  } else if (qp.notice == kTimed && idle >= kLinger - kAskAfter) {
    ROCED_ASSERT(!qp.waiting.is_linked() && !qp.timer.is_linked());
    qp.active.unlink();
    idle_.push_back(qp);
    if (qp.wake_time() != transport::kNever) timers_.insert(qp);
  }
}

bool Scheduler::has_active() const { return !std::ranges::all_of(active_, &ActiveList::empty); }

transport::Time Scheduler::next_deadline() const {
  return std::min({next_idle_release(), timers_.empty() ? transport::kNever : timers_.begin()->wake_time(),
                   runtime_.moderation_timers.next_deadline(), runtime_.peers.next_deadline(),
                   runtime_.copy_queues.next_deadline()});
}

}  // namespace roced::worker
