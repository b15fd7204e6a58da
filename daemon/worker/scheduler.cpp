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

Scheduler::Scheduler(transport::Runtime& runtime, const std::vector<transport::FrameSink*>& sinks,
                     ManagementHandler on_management)
    : runtime_(runtime),
      sinks_(sinks),
      active_(sinks.size()),
      slots_(ipc::kQpSlots),
      on_management_(std::move(on_management)) {
  runtime_.sinks = sinks_;
}

void Scheduler::attach(ScheduledQp& qp) {
  ROCED_ASSERT(slots_[ipc::qp_slot(value(qp.number))] == nullptr);
  slots_[ipc::qp_slot(value(qp.number))] = &qp;
  set_unwatched(qp, true);
}

void Scheduler::detach(ScheduledQp& qp) {
  ROCED_ASSERT(slots_[ipc::qp_slot(value(qp.number))] == &qp);
  ROCED_ASSERT(std::ranges::none_of(members_, [&](const auto& member) { return member.second == &qp; }));
  // The client may have seen a receive complete whose ACK is still owed.
  transport::send_replies(runtime_, qp, *sinks_[qp.link], 0);
  transport::release_shared(runtime_, qp);
  transport::abandon_copies(runtime_, qp);
  give_back_spare_packets(runtime_, qp);
  runtime_.peers.disconnect(qp);
  slots_[ipc::qp_slot(value(qp.number))] = nullptr;
  qp.active.unlink();
  qp.waiting.unlink();
  qp.timer.unlink();
}

void Scheduler::join(ScheduledQp& qp, const wire::Gid& group) { members_.emplace(group, &qp); }

void Scheduler::leave(ScheduledQp& qp, const wire::Gid& group) {
  const auto [first, last] = members_.equal_range(group);
  members_.erase(std::find_if(first, last, [&](const auto& member) { return member.second == &qp; }));
}

void Scheduler::activate(ScheduledQp& qp) {
  ROCED_ASSERT(slots_[ipc::qp_slot(value(qp.number))] == &qp);  // only its owner runs a QP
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
  if (ScheduledQp* qp = slots_[slot]; qp != nullptr && !is_watched(*qp)) activate(*qp);
}

void Scheduler::receive(std::span<const net::Frame> frames) {
  if (frames.empty()) return;
  runtime_.counters.frames_received += frames.size();
  runtime_.backlog = frames.size() == net::kBurst ? runtime_.backlog + net::kBurst : 0;
  runtime_.completions.begin();
  while (!frames.empty()) {
    Arrivals arrivals;
    frames = frames.subspan(check_headers(frames, arrivals));
    wire::icrc.many({arrivals.packets.data(), arrivals.count}, arrivals.icrcs.data());
    run_protocol(arrivals);
  }
  runtime_.copy_queues.publish();
  runtime_.completions.end(runtime_.now);
}

// Returns how many frames it took: no more than stay in the first-level cache until they are placed.
[[gnu::flatten, gnu::noinline]] size_t Scheduler::check_headers(std::span<const net::Frame> frames,
                                                                Arrivals& arrivals) {
  constexpr size_t kEnoughBytes = 4096;
  const size_t most = std::min<size_t>(frames.size(), net::kBurst);
  size_t taken = 0, count = 0;
  for (size_t bytes = 0; taken < most && bytes < kEnoughBytes; taken++) {
    const net::Frame& frame = frames[taken];
    const wire::Drop drop = wire::check_outer_headers(frame.bytes(), arrivals.packets[count]);
    if (drop != wire::Drop::kNone) [[unlikely]] {
      runtime_.drop(drop);
      continue;
    }
    bytes += frame.length;
    arrivals.frames[count++] = &frame;
  }
  arrivals.count = count;
  return taken;
}

[[gnu::flatten, gnu::noinline]] void Scheduler::run_protocol(const Arrivals& arrivals) {
  for (size_t i = 0; i < arrivals.count; i++) {
    const wire::Covered& covered = arrivals.packets[i];
    const wire::Drop drop =
        arrivals.icrcs[i] == wire::icrc_in(covered) ? wire::decode(covered, packet_) : wire::Drop::kBadIcrc;
    if (drop != wire::Drop::kNone) [[unlikely]] {
      runtime_.drop(drop, arrivals.frames[i]->link);
      continue;
    }
    const net::Frame& frame = *arrivals.frames[i];
    ScheduledQp* qp = slots_[ipc::qp_slot(value(packet_.destination))];
    if (qp == nullptr || qp->number != packet_.destination) [[unlikely]] {
      receive_unowned(frame.link);
      continue;
    }
    qp->counters.received.add(1, frame.length);
    deliver(*qp, frame.link);
  }
}

void Scheduler::deliver(ScheduledQp& qp, uint32_t link) {
  if (!transport::deliver(runtime_, qp, link, packet_)) return;
  if (!is_watched(qp)) [[unlikely]]
    activate(qp);
  if (!qp.waiting.is_linked()) heard_.push_back(qp);
}

void Scheduler::receive_unowned(uint32_t link) {
  if (packet_.destination == wire::kMulticastQpn) {
    bool wanted = false;
    for (auto [member, last] = members_.equal_range(packet_.destination_gid()); member != last; ++member) {
      if (transport::device_of(member->second->link) != transport::device_of(link)) continue;
      deliver(*member->second, link);
      wanted = true;
    }
    if (!wanted) runtime_.drop(wire::Drop::kNoMember);
    return;
  }
  const bool management = packet_.destination == wire::kManagementQpn && on_management_;
  const wire::Drop drop = management ? on_management_(link, packet_) : wire::Drop::kUnknownQp;
  if (drop != wire::Drop::kNone) runtime_.drop(drop);
}

void Scheduler::send(uint32_t link, std::vector<uint8_t> frame) {
  constexpr size_t kMostWaiting = 1024;
  if (management_frames_.size() == kMostWaiting) return runtime_.drop(wire::Drop::kManagementOverflow);
  management_frames_.emplace_back(link, std::move(frame));
}

bool Scheduler::send_management_frames() {
  return 0 != std::erase_if(management_frames_, [&](const auto& waiting) {
           transport::FrameSink& sink = *sinks_[waiting.first];
           if (sink.room() == 0) return false;
           sink.append(waiting.second);
           return true;
         });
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
  bool progress = !management_frames_.empty() && send_management_frames();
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

bool Scheduler::has_active() const {
  return !management_frames_.empty() || !std::ranges::all_of(active_, &ActiveList::empty);
}

transport::Time Scheduler::next_deadline() const {
  return std::min({next_idle_release(), timers_.empty() ? transport::kNever : timers_.begin()->wake_time(),
                   runtime_.moderation_timers.next_deadline(), runtime_.peers.next_deadline(),
                   runtime_.copy_queues.next_deadline()});
}

}  // namespace roced::worker
