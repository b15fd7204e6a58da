#include "daemon/worker/scheduler.h"

#include "daemon/transport/replier.h"
#include "daemon/transport/service.h"
#include "daemon/wire/parse.h"

namespace roced::worker {
namespace {

using transport::Progress;

// Tells the client whether it must ring the doorbell. Receives need one only to be flushed.
void set_unwatched(ScheduledQp& qp, bool unwatched) {
  qp.sends.header().unwatched.store(unwatched ? 1 : 0, std::memory_order_relaxed);
  qp.receives.header().unwatched.store(unwatched && qp.state() == IBV_QPS_ERR ? 1 : 0, std::memory_order_relaxed);
}

}  // namespace

Scheduler::Scheduler(transport::Context& context, const std::vector<transport::FrameSink*>& sinks)
    : context_(context), links_(sinks.size()), slots_(ipc::kQpSlots) {
  for (size_t link = 0; link < sinks.size(); link++) links_[link].sink = sinks[link];
}

void Scheduler::attach(ScheduledQp& qp) {
  slots_[ipc::qp_slot(value(qp.number))] = &qp;
  set_unwatched(qp, true);
}

void Scheduler::detach(ScheduledQp& qp) {
  // The client may have seen a receive complete whose ACK is still owed.
  transport::send_replies(context_, qp, *links_[qp.link].sink, 0);
  slots_[ipc::qp_slot(value(qp.number))] = nullptr;
  qp.active.unlink();
  qp.owing.unlink();
  qp.timer.unlink();
}

void Scheduler::activate(ScheduledQp& qp) {
  qp.timer.unlink();
  qp.active.unlink();  // its link may have changed
  links_[qp.link].active.push_back(qp);
  qp.last_progress = context_.now;
  set_unwatched(qp, false);
}

void Scheduler::doorbell(uint32_t slot) {
  if (ScheduledQp* qp = slots_[slot]; qp != nullptr && !qp->active.is_linked()) activate(*qp);
}

[[gnu::flatten]] void Scheduler::receive(uint32_t link, std::span<const uint8_t> frame) {
  context_.counters.frames_received++;
  if (const wire::Drop drop = wire::parse(frame, packet_); drop != wire::Drop::kNone) return context_.drop(drop);
  ScheduledQp* qp = slots_[ipc::qp_slot(value(packet_.destination))];
  if (qp == nullptr || qp->number != packet_.destination) return context_.drop(wire::Drop::kUnknownQp);
  if (!transport::deliver(context_, *qp, link, packet_)) return;
  if (!qp->active.is_linked()) activate(*qp);
  qp->last_progress = context_.now;
  if (!qp->owing.is_linked() && transport::owes_reply(*qp)) owing_.push_back(*qp);
}

// One ACK for each QP of the last burst, ahead of all data, so that no peer waits for a busy link's round of turns.
void Scheduler::send_acknowledgements() {
  owing_.clear_and_dispose([&](ScheduledQp* qp) { transport::send_replies(context_, *qp, *links_[qp->link].sink, 0); });
}

bool Scheduler::run() {
  send_acknowledgements();
  while (!timers_.empty() && timers_.begin()->requester.deadline <= context_.now) activate(*timers_.begin());
  bool progress = false;
  for (Link& link : links_) {
    if (!link.active.empty()) progress |= run_link(link);
  }
  return progress;
}

bool Scheduler::run_link(Link& link) {
  bool progress = false;
  const ScheduledQp* last = &link.active.back();
  for (;;) {
    ScheduledQp& qp = link.active.front();
    link.active.pop_front();
    link.active.push_back(qp);
    progress |= run_qp(qp, *link.sink) == Progress::kMade;
    if (&qp == last || link.sink->room() == 0) return progress;
  }
}

Progress Scheduler::run_qp(ScheduledQp& qp, transport::FrameSink& sink) {
  // Announce parking first, so that the turn sees any request whose client did not see the announcement.
  const bool parking = context_.now - qp.last_progress >= kLinger;
  if (parking) {
    set_unwatched(qp, true);
    ipc::full_fence();
  }
  const Progress progress = transport::take_turn(context_, qp, sink, transport::FrameSink::kCapacity);
  if (progress != Progress::kIdle) {
    qp.last_progress = context_.now;
    if (parking) set_unwatched(qp, false);
  } else if (parking) {
    qp.active.unlink();
    if (qp.requester.deadline != transport::kNever) timers_.insert(qp);
  }
  return progress;
}

bool Scheduler::has_active() const {
  return std::ranges::any_of(links_, [](const Link& link) { return !link.active.empty(); });
}

transport::Time Scheduler::next_deadline() const {
  return timers_.empty() ? transport::kNever : timers_.begin()->requester.deadline;
}

}  // namespace roced::worker
