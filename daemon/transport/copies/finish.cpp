#include "daemon/transport/copies/finish.h"

#include "daemon/transport/copies/failure.h"
#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/completer.h"

namespace roced::transport {
namespace {

// A request that is sent again may have been acknowledged meanwhile, and then its buffer is the program's again.
bool is_needless(const CopyEntry& frame) {
  if (frame.role != Stream::kSources) return false;
  return frame.orphan || frame.stream->qp->is_stopped() || frame.number < frame.stream->qp->requester.unacknowledged;
}

// The stream has got further. A requester's ACK timer has stood still since it last did.
void note_progress(const Runtime& runtime, CopyStream& stream) {
  const Time waited = runtime.now - std::exchange(stream.stalled_since, runtime.now);
  QueuePair& qp = *stream.qp;
  if (waited == Time{} || &stream != &qp.stream(Stream::kSources)) return;
  RequesterState& state = qp.requester;
  if (state.deadline != kNever && !state.rnr_waiting)
    state.deadline = std::min(state.deadline + waited, ack_deadline(runtime, qp));
}

// Returns false if the link has no room.
bool send_frame(Runtime& runtime, const CopyQueue& queue, const CopyEntry& entry) {
  if (is_needless(entry) || (entry.orphan && entry.kind == CopyEntry::kAssembledFrame)) [[unlikely]]
    return true;
  FrameSink& sink = *runtime.sinks[entry.link];
  FrameSink* own = entry.multicast ? runtime.sinks[loopback_link(device_of(entry.link))] : nullptr;
  if (!sink.has_room() || (own != nullptr && !own->has_room())) return false;

  uint8_t* frame = sink.next();
  std::memcpy(frame, entry.headers.data(), entry.headers.size());
  const wire::Draft draft{frame + entry.offset, entry.frame_bytes};
  std::memset(draft.payload + entry.bytes, 0, 4);  // the pad
  if (entry.bytes == 0) {
    sink.commit(entry.frame_bytes);
  } else {
    sink.commit(draft, {entry.has_job() ? queue.data_of(entry) : entry.stream->qp->assembly(entry.role), entry.bytes});
  }
  if (own != nullptr) own->append({frame, entry.frame_bytes});
  if (entry.orphan) return true;
  QueuePair& qp = *entry.stream->qp;
  note_progress(runtime, *entry.stream);
  if (entry.role == Stream::kResponder && entry.bytes != 0 && qp.scratch->history.reading.keep_for != 0) [[unlikely]] {
    runtime.kept_responses.fill_awaited(qp.scratch->history.reading, qp.number, wire::Psn(entry.number),
                                        entry.stream->finished + 1, {draft.payload, entry.bytes});
  }
  if (entry.role == Stream::kSources && !qp.is_reliable()) qp.requester.unacknowledged = entry.number + 1;
  return true;
}

void keep_result(const CopyQueue& queue, const CopyEntry& entry) {
  QueuePair& qp = *entry.stream->qp;
  if (entry.kind == CopyEntry::kPiece)
    return memory::copy(qp.assembly(entry.role) + entry.offset, queue.data_of(entry), entry.bytes);
  SavedRequest& saved = qp.scratch->history.saved[entry.offset];
  std::memcpy(&saved.original, queue.data_of(entry), sizeof saved.original);
  saved.running = false;
}

// After a run of one stream's entries.
void end_run(Runtime& runtime, CopyStream* stream, const WakeQp& wake) {
  if (stream == nullptr) return;
  QueuePair& qp = *stream->qp;
  stream == &qp.stream(Stream::kResponder) ? release_held(runtime, qp) : retire(runtime, qp);
  if (!stream->has_pending()) note_progress(runtime, *stream);
  wake(qp);
}

// Returns how many entries it finished.
[[gnu::flatten]] uint32_t finish_done(Runtime& runtime, CopyQueue& queue, const WakeQp& wake) {
  constexpr uint32_t kAhead = 4;
  CopyStream* last = nullptr;
  uint32_t count = 0;
  for (const uint32_t done = queue.done(); count != done; count++) {
    const CopyEntry& entry = queue[0];
    if (done - count > kAhead && queue[kAhead].kind >= CopyEntry::kAtomic)
      __builtin_prefetch(queue.data_of(queue[kAhead]));
    ROCED_ASSERT(entry.orphan || entry.stream != nullptr);
    if (!entry.orphan && entry.stream != last) end_run(runtime, std::exchange(last, entry.stream), wake);
    if (entry.kind >= CopyEntry::kFrame) {
      if (!send_frame(runtime, queue, entry)) break;
    } else if (entry.kind >= CopyEntry::kAtomic && !entry.orphan) {
      keep_result(queue, entry);
    }
    if (!entry.orphan) entry.stream->finished++;
    queue.pop();
  }
  end_run(runtime, last, wake);
  return count;
}

void fail_first(Runtime& runtime, CopyQueue& queue, const WakeQp& wake) {
  QueuePair* qp = queue[0].orphan ? nullptr : queue[0].stream->qp;
  fail_copy(runtime, queue);
  if (qp != nullptr) wake(*qp);
}

// A few at a time, and only to room that is worth a turn.
bool admit_waiters(const Runtime& runtime, CopyQueue& queue, const WakeQp& wake) {
  constexpr uint32_t kAtOnce = 4, kJobsEach = 8;
  bool any = false;
  for (const Direction direction : {kInbound, kOutbound}) {
    CopyList<RoomWaiter>& line = queue.lines[direction];
    for (uint32_t count = 1; count <= kAtOnce && !line.empty() && queue.has_room(direction, count * kJobsEach);
         count++) {
      RoomWaiter& waiter = line.front();
      line.pop_front();
      waiter.pass = RoomWaiter::Pass::kGiven;
      any = true;
      // A responder has got no further until its copy is done.
      if (waiter.stream == &waiter.stream->qp->stream(Stream::kSources)) note_progress(runtime, *waiter.stream);
      wake(*waiter.stream->qp);
    }
  }
  return any;
}

Progress serve(Runtime& runtime, CopyQueue& queue, const WakeQp& wake) {
  const bool failed = queue.poll();
  bool made = finish_done(runtime, queue, wake) != 0;
  if (failed && queue.done() == 0) [[unlikely]] {
    fail_first(runtime, queue, wake);
    queue.resume_after_failure();
    made = true;
  }
  const bool blocked = !made && queue.done() != 0;
  made |= admit_waiters(runtime, queue, wake);
  return blocked ? Progress::kBlocked : made ? Progress::kMade : Progress::kIdle;
}

}  // namespace

Progress finish_copies(Runtime& runtime, const WakeQp& wake, const ChooseQueue* chosen) {
  CopyList<CopyQueue>& active = runtime.copy_queues.active;
  bool made = false;
  CopyQueue* first_blocked = nullptr;
  for (auto next = active.begin(); next != active.end();) {
    CopyQueue& queue = *next++;
    if (chosen != nullptr && !(*chosen)(queue)) continue;
    const Progress progress = serve(runtime, queue, wake);
    made |= progress == Progress::kMade;
    if (progress == Progress::kBlocked && first_blocked == nullptr) first_blocked = &queue;
    if (!queue.empty() || !queue.lines[kInbound].empty() || !queue.lines[kOutbound].empty()) continue;
    queue.unlink();
    if (!queue.holds_memory) continue;
    queue.idle_since = runtime.now;
    runtime.copy_queues.idle.push_back(queue);
  }
  if (first_blocked == nullptr) return made ? Progress::kMade : Progress::kIdle;
  active.splice(active.end(), active, active.begin(), active.iterator_to(*first_blocked));  // it goes first next time
  return Progress::kBlocked;
}

void close_queue(Runtime& runtime, CopyQueue& queue, const WakeQp& wake) {
  queue.poll();
  finish_done(runtime, queue, wake);
  // Some of these may be done, but their frames have found no room.
  queue.skip_all();
  while (!queue.empty()) {
    if (queue[0].kind != CopyEntry::kNothing) fail_first(runtime, queue, wake);
    CopyStream* stream = queue[0].orphan ? nullptr : queue[0].stream;
    queue.pop();
    if (stream != nullptr) stream->finished++;
    end_run(runtime, stream, wake);
  }
  for (CopyList<RoomWaiter>& line : queue.lines)
    line.clear_and_dispose([&](const RoomWaiter* waiter) { wake(*waiter->stream->qp); });
  queue.unlink();
}

std::span<uint8_t> free_idle_queue(Runtime& runtime) {
  CopyQueue& queue = runtime.copy_queues.idle.front();
  runtime.copy_queues.activate(queue);
  queue.holds_memory = false;
  return queue.free_memory();
}

void abandon_copies(Runtime& runtime, QueuePair& qp) {
  for (const Stream role : {Stream::kSources, Stream::kResults, Stream::kResponder}) {
    if (!qp.is_copying(role)) continue;
    CopyStream& stream = qp.stream(role);
    for (uint32_t index = 0; stream.has_pending(); index++) {
      CopyEntry& entry = (*stream.queue)[index];
      if (entry.orphan || entry.stream != &stream) continue;
      entry.orphan = true;
      stream.finished++;
    }
    drop_waiting_packets(runtime, qp, role);
    for (RoomWaiter& waiter : stream.waiters) waiter.unlink();
    stream = {};
  }
  qp.copying = 0;
}

void update_copying(QueuePair& qp) {
  for (const Stream role : {Stream::kSources, Stream::kResults, Stream::kResponder}) {
    if (!qp.is_copying(role)) continue;
    CopyStream& stream = qp.stream(role);
    for (RoomWaiter& waiter : stream.waiters) {
      if (waiter.pass == RoomWaiter::Pass::kUsed) waiter.pass = RoomWaiter::Pass::kNone;
    }
    if (!stream.is_active() && stream.placed == 0 && stream.gathered == 0) qp.copying &= ~QueuePair::bit_of(role);
  }
}

}  // namespace roced::transport
