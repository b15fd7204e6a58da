#include "daemon/worker/scheduler.h"

#include <sys/mman.h>

#include "daemon/transport/carry.h"
#include "daemon/transport/dispatch.h"
#include "daemon/transport/responder/replier.h"
#include "ipc/support/assert.h"

namespace roced::worker {
namespace {

using transport::Progress;
using enum ScheduledQp::Watch;

// Tells the client whether it must ring the doorbell. Receives need one only to be flushed.
void set_unwatched(ScheduledQp& qp, bool unwatched) {
  qp.sends().header().unwatched.store(unwatched ? 1 : 0, std::memory_order_relaxed);
  qp.receives().header().unwatched.store(unwatched && qp.state() == IBV_QPS_ERR ? 1 : 0, std::memory_order_relaxed);
}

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
  touched_.reserve(ipc::kQpSlots);
}

void Scheduler::adopt(ScheduledQp& qp) {
  qps_.add(qp);
  active_.prepare(qp.rate.limits.tenant, runtime_.tenants[qp.rate.limits.tenant].weight);
}

void Scheduler::attach(ScheduledQp& qp) {
  adopt(qp);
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
  std::erase(touched_, &qp);
  qp.listed.unlink();
  qp.timer.unlink();
}

void Scheduler::activate(ScheduledQp& qp) {
  ROCED_ASSERT(qps_.has(qp));  // only its owner runs a QP
  if (qp.watch != kParked) {   // its link may have changed
    qp.listed.unlink();
    active_.add(qp);
  }
  qp.pending |= transport::kEverything;
  resume_polling(qp);
}

void Scheduler::resume_polling(ScheduledQp& qp) {
  if (qp.watch == kParked) {
    if (qp.timer.is_linked()) qp.timer.unlink();
    qp.listed.unlink();
    active_.add(qp);
  }
  qp.sporadic = qp.watch != kParked && (qp.sporadic || qp.watch != kPolled);
  qp.watch = kPolled;
  note_progress(qp);
  set_unwatched(qp, false);
}

void Scheduler::doorbell(uint32_t slot) {
  if (ScheduledQp* qp = qps_.in_slot_of(slot); qp != nullptr && qp->watch != kPolled) resume_polling(*qp);
}

void Scheduler::note_progress(ScheduledQp& qp) const {
  qp.watch_until = runtime_.now + (qp.sporadic ? kSporadicAskAfter : kAskAfter);
  qp.next_look = transport::earlier(qp.watch_until, qp.wake_time());
}

// The ACKs go ahead of the turns, so that no peer waits for a busy link's round of those.
[[gnu::flatten, gnu::noinline]] void Scheduler::settle_touched() {
  for (ScheduledQp* qp : touched_) {
    transport::settle(runtime_, *qp, *sinks_[qp->link]);
    qp->watch == kPolled ? note_progress(*qp) : resume_polling(*qp);
  }
  touched_.clear();
  runtime_.completions.publish(runtime_.now);
}

bool Scheduler::run() {
  runtime_.completions.begin();
  if (!touched_.empty()) settle_touched();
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
  if (copies_go_first_) progress |= finish_unshared_copies();
  for (uint32_t link = 0; link < sinks_.size(); link++) {
    sinks_[link]->contended = false;
    if (!active_.of(link).order.empty()) progress |= run_link(link);
  }
  if (!runtime_.copy_queues.active.empty()) {
    runtime_.copy_queues.publish();
    progress |= finish_copies();
  }
  runtime_.completions.end(runtime_.now);
  return progress;
}

void Scheduler::wake(ScheduledQp& qp) {
  if (qp.watch != kPolled) return activate(qp);
  qp.pending |= transport::kEverything;
  note_progress(qp);
}

bool Scheduler::finish_copies() {
  const Progress progress = transport::finish_copies(runtime_, wake_);
  copies_go_first_ = progress == Progress::kBlocked && !copies_go_first_;
  return progress == Progress::kMade;
}

// A shared link's frames go in their user's turn.
bool Scheduler::finish_unshared_copies() {
  bool passed_over = false;
  const transport::ChooseQueue unshared = [&](const transport::CopyQueue& queue) {
    const bool shared = active_.of(queue.link).is_shared();
    passed_over |= shared;
    return !shared;
  };
  const bool made = transport::finish_copies(runtime_, wake_, &unshared) == Progress::kMade;
  copies_go_first_ = passed_over;
  return made;
}

void Scheduler::close(transport::CopyQueue& queue) { transport::close_queue(runtime_, queue, wake_); }

void Scheduler::release_idle_qp() {
  ScheduledQp& qp = parked_.front();
  parked_.pop_front();
  ROCED_ASSERT(qp.watch == kParked);
  const bool overlooked = qp.sends().completed() == qp.sends().fetched() && qp.state() != IBV_QPS_SQD &&
                          qp.state() >= IBV_QPS_RTS && qp.sends().has_more();
  overlooked ? activate(qp) : give_back_pages(transport::spare_scratch(qp));
  runtime_.held_packets.close(qp.responder.held_requests);  // their sender has given up, or will go back
  give_back_spare_packets(runtime_, qp);
}

bool Scheduler::run_link(uint32_t link) {
  LinkLines& lines = active_.of(link);
  if (lines.is_shared()) [[unlikely]]
    return run_shared_link(link);
  UserLine& line = lines.order.front();
  if (line.qps.empty()) return line.unlink(), false;
  return run_line<false>(line.qps, *sinks_[link], nullptr);
}

// A frame from copied memory is charged when its copy is submitted, and leaves in a later turn of its user's.
bool Scheduler::run_shared_link(uint32_t link) {
  LinkLines& lines = active_.of(link);
  transport::FrameSink& sink = *sinks_[link];
  const bool backed_up = !sink.has_room();
  lines.sort();
  bool progress = false;
  for (auto next = lines.order.begin(); next != lines.order.end();) {
    UserLine& line = *next++;
    struct {
      uint32_t tenant, link;
      bool found;
    } copies{line.tenant, link, false};
    const transport::ChooseQueue own = [&copies](const transport::CopyQueue& queue) {
      const bool is_own = queue.tenant == copies.tenant && queue.link == copies.link;
      copies.found |= is_own;
      return is_own;
    };
    if (copies_go_first_) progress |= transport::finish_copies(runtime_, wake_, &own) == Progress::kMade;
    transport::Traffic sent;
    // A turn with no room would only cost a QP its place, but is the one way to the timers of a link that is stuck.
    if (sink.has_room() || backed_up) {
      progress |= run_line<true>(line.qps, sink, &sent);
    } else {
      sink.contended |= !line.qps.empty();
    }
    lines.charge(line, sent);
    if (!copies_go_first_) progress |= transport::finish_copies(runtime_, wake_, &own) == Progress::kMade;
    if (line.qps.empty() && !copies.found) line.unlink();
  }
  return progress;
}

// The first QP with work gets a turn even if the link is full, so that all come round to their timers.
template <bool counted>
bool Scheduler::run_line(QpList& active, transport::FrameSink& sink, transport::Traffic* sent) {
  const transport::Time now = runtime_.now;
  // Requests were written on another core. Asking for those of the next few QPs overlaps the cache misses.
  constexpr uint32_t kQpsAhead = 4;
  auto ahead = active.begin();
  const auto look_ahead = [&] {
    if (ahead != active.end()) (ahead++)->sends().prefetch();
  };
  for (uint32_t i = 0; i < kQpsAhead; i++) look_ahead();
  bool progress = false, full = false;
  ScheduledQp* last_sender = nullptr;
  for (auto next = active.begin(); next != active.end();) {
    look_ahead();
    ScheduledQp& qp = *next++;
    if (qp.sends().has_more()) qp.pending |= transport::kRequests;
    if (now >= qp.next_look) {
      if (now >= qp.wake_time()) qp.pending |= transport::kEverything;
      if (qp.pending == 0) note_idle_turn(qp);
    }
    if (qp.pending == 0) continue;
    if (full) {
      active.splice(active.end(), active, active.begin(), active.iterator_to(qp));
      sink.contended = true;
      return progress;
    }
    const transport::Traffic before = counted ? qp.counters.sent : transport::Traffic{};
    progress |= run_qp(qp, sink);
    if (counted && qp.counters.sent.frames != before.frames) {
      sent->add(qp.counters.sent.frames - before.frames, qp.counters.sent.bytes - before.bytes);
      last_sender = &qp;
    }
    if ((full = !sink.has_room())) sink.contended = (counted && sink.contended) || qp.pending != 0;
  }
  // It may have been a copy ring that filled, and not the link.
  if (counted && last_sender != nullptr && last_sender->watch != kParked && last_sender != &active.back())
    active.splice(active.end(), active, active.begin(), std::next(active.iterator_to(*last_sender)));
  return progress;
}

bool Scheduler::run_qp(ScheduledQp& qp, transport::FrameSink& sink) {
  const Progress progress = transport::take_turn(runtime_, qp, sink, transport::FrameSink::kCapacity);
  if (progress == Progress::kIdle) {
    note_idle_turn(qp);
    return false;
  }
  if (qp.watch != kPolled) [[unlikely]] {
    qp.watch = kPolled;
    set_unwatched(qp, false);
  }
  note_progress(qp);
  return progress == Progress::kMade;
}

void Scheduler::note_idle_turn(ScheduledQp& qp) {
  if (runtime_.now >= qp.watch_until) {
    if (qp.watch == kPolled) {
      set_unwatched(qp, true);
      ipc::full_fence();
      qp.watch = kAsked;
      qp.watch_until = runtime_.now + transport::Time(1);
    } else if (qp.watch == kAsked) {
      // Only a later reading of the clock is sure to follow the asking: the worker may have been held up before it.
      qp.watch = kTimed;
      qp.watch_until = runtime_.now + kLinger - kAskAfter;
    } else {
      ROCED_ASSERT(qp.watch == kTimed && !qp.timer.is_linked());
      qp.watch = kParked;
      qp.watch_until = runtime_.now + kColdAfter;
      qp.listed.unlink();
      parked_.push_back(qp);
      if (qp.wake_time() != transport::kNever) timers_.insert(qp);
    }
  }
  qp.next_look = transport::earlier(qp.watch_until, qp.wake_time());
}

void Scheduler::settle() {
  runtime_.completions.begin();
  settle_touched();
  runtime_.copy_queues.publish();
  runtime_.completions.end(runtime_.now);
  runtime_.moderation_timers.expire(transport::kNever - transport::Time(1));
}

void Scheduler::carry(state::Image& image, ScheduledQp& qp) {
  ROCED_ASSERT(qps_.has(qp) && touched_.empty());
  const bool cold = image.pass(qp.is_cold());
  transport::carry_qp(image, runtime_, qp, cold);
  if (!cold) warm_.push_back(&qp);
}

void Scheduler::carry(state::Image& image, transport::CopyQueue& queue) {
  transport::carry_copies(image, runtime_, queue, [this](wire::Qpn qpn) -> transport::QueuePair& {
    ScheduledQp* qp = qps_.in_slot_of(value(qpn));
    ipc::require(qp != nullptr, EPROTO, "a copy is for a QP that was not carried");
    return *qp;
  });
}

void Scheduler::go_on_after(transport::Time pause) {
  for (ScheduledQp* qp : std::exchange(warm_, {})) {
    activate(*qp);
    transport::make_up_for(pause, *qp);
  }
}

bool Scheduler::has_active() const { return !touched_.empty() || active_.has_qps(); }

transport::Time Scheduler::next_deadline() const {
  return std::min({next_idle_release(), timers_.empty() ? transport::kNever : timers_.begin()->wake_time(),
                   runtime_.moderation_timers.next_deadline(), runtime_.peers.next_deadline(),
                   runtime_.copy_queues.next_deadline()});
}

}  // namespace roced::worker
