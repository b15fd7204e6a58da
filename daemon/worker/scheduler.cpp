#include "daemon/worker/scheduler.h"

#include "daemon/transport/replier.h"
#include "daemon/transport/service.h"

namespace roced::worker {
namespace {

using transport::Progress;

// Tells the client whether it must ring the doorbell. Receives need one only to be flushed.
void set_unwatched(ScheduledQp& qp, bool unwatched) {
  qp.sends.header().unwatched.store(unwatched ? 1 : 0, std::memory_order_relaxed);
  qp.receives.header().unwatched.store(unwatched && qp.state() == IBV_QPS_ERR ? 1 : 0, std::memory_order_relaxed);
}

}  // namespace

Scheduler::Scheduler(transport::Context& context, const std::vector<transport::FrameSink*>& sinks,
                     ManagementHandler on_management)
    : context_(context),
      sinks_(sinks),
      links_(sinks.size()),
      slots_(ipc::kQpSlots),
      on_management_(std::move(on_management)) {
  for (size_t link = 0; link < sinks.size(); link++) links_[link].sink = sinks[link];
  context_.sinks = sinks_;
}

void Scheduler::attach(ScheduledQp& qp) {
  slots_[ipc::qp_slot(value(qp.number))] = &qp;
  set_unwatched(qp, true);
}

void Scheduler::detach(ScheduledQp& qp) {
  end_burst();
  // The client may have seen a receive complete whose ACK is still owed.
  transport::send_replies(context_, qp, *links_[qp.link].sink, 0);
  slots_[ipc::qp_slot(value(qp.number))] = nullptr;
  qp.active.unlink();
  qp.waiting.unlink();
  qp.timer.unlink();
  if (qp.service == wire::Service::kUd)
    std::erase_if(members_, [&](const auto& member) { return member.second == &qp; });
}

void Scheduler::join(ScheduledQp& qp, const wire::Gid& group) { members_.emplace(group, &qp); }

void Scheduler::leave(ScheduledQp& qp, const wire::Gid& group) {
  const auto [first, last] = members_.equal_range(group);
  members_.erase(std::find_if(first, last, [&](const auto& member) { return member.second == &qp; }));
}

void Scheduler::activate(ScheduledQp& qp) {
  predictor_.forget();
  qp.timer.unlink();
  if (!qp.active.is_linked()) qp.waiting.unlink();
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
  ScheduledQp* qp = foreseen_qp_;
  if (!predictor_.foresaw(frame) || link != qp->link || qp->state() == IBV_QPS_ERR)
    return receive_unforeseen(link, frame);
  if (const wire::Drop drop = wire::HeaderPredictor::reparse(frame, packet_); drop != wire::Drop::kNone)
    return context_.drop(drop);
  qp->counters.received.add(1, frame.size());
  transport::deliver_to_connection(context_, *qp, packet_);
  if (!qp->waiting.is_linked() && transport::owes_reply(*qp)) owing_.push_back(*qp);
}

[[gnu::flatten, gnu::noinline]] void Scheduler::receive_unforeseen(uint32_t link, std::span<const uint8_t> frame) {
  predictor_.forget();
  if (const wire::Drop drop = wire::parse(frame, packet_); drop != wire::Drop::kNone) return context_.drop(drop);
  ScheduledQp* qp = slots_[ipc::qp_slot(value(packet_.destination))];
  if (qp == nullptr || qp->number != packet_.destination) return receive_unowned(link);
  qp->counters.received.add(1, frame.size());
  if (!deliver(*qp, link) || service_of(packet_.opcode) != wire::Service::kRc || packet_.met_congestion()) return;
  predictor_.remember(frame, packet_);
  foreseen_qp_ = qp;
}

bool Scheduler::deliver(ScheduledQp& qp, uint32_t link) {
  if (!transport::deliver(context_, qp, link, packet_)) return false;
  if (!qp.active.is_linked()) activate(qp);
  qp.last_progress = context_.now;
  if (!qp.waiting.is_linked() && transport::owes_reply(qp)) owing_.push_back(qp);
  return true;
}

void Scheduler::receive_unowned(uint32_t link) {
  if (packet_.destination == wire::kMulticastQpn) {
    bool wanted = false;
    for (auto [member, last] = members_.equal_range(packet_.destination_gid()); member != last; ++member) {
      if (transport::device_of(member->second->link) != transport::device_of(link)) continue;
      deliver(*member->second, link);
      wanted = true;
    }
    if (!wanted) context_.drop(wire::Drop::kNoMember);
    return;
  }
  const bool management = packet_.destination == wire::kManagementQpn && on_management_;
  const wire::Drop drop = management ? on_management_(link, packet_) : wire::Drop::kUnknownQp;
  if (drop != wire::Drop::kNone) context_.drop(drop);
}

void Scheduler::send(uint32_t link, std::vector<uint8_t> frame) {
  constexpr size_t kMostWaiting = 1024;
  if (loose_frames_.size() == kMostWaiting) return context_.drop(wire::Drop::kManagementOverflow);
  loose_frames_.emplace_back(link, std::move(frame));
}

bool Scheduler::send_loose_frames() {
  return 0 != std::erase_if(loose_frames_, [&](const auto& loose) {
           transport::FrameSink& sink = *links_[loose.first].sink;
           if (sink.room() == 0) return false;
           sink.append(loose.second);
           return true;
         });
}

// One ACK for each QP of the last burst, ahead of all data, so that no peer waits for a busy link's round of turns.
void Scheduler::send_acknowledgements() {
  owing_.clear_and_dispose([&](ScheduledQp* qp) { transport::send_replies(context_, *qp, *links_[qp->link].sink, 0); });
}

bool Scheduler::run() {
  end_burst();
  send_acknowledgements();
  while (!timers_.empty() && timers_.begin()->wake_time() <= context_.now) activate(*timers_.begin());
  bool progress = !loose_frames_.empty() && send_loose_frames();
  if (context_.now >= next_cooling()) [[unlikely]] {
    transport::release_scratch(cooling_.front());
    cooling_.pop_front();
    progress = true;
  }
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
    cooling_.push_back(qp);
    if (qp.wake_time() != transport::kNever) timers_.insert(qp);
  }
  return progress;
}

bool Scheduler::has_active() const {
  return !loose_frames_.empty() || std::ranges::any_of(links_, [](const Link& link) { return !link.active.empty(); });
}

transport::Time Scheduler::next_deadline() const {
  return std::min(next_cooling(), timers_.empty() ? transport::kNever : timers_.begin()->wake_time());
}

}  // namespace roced::worker
