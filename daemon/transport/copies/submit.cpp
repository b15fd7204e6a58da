#include "daemon/transport/copies/submit.h"

#include "daemon/transport/key_access.h"

namespace roced::transport {
namespace {

using ipc::CopyJob;
using memory::Backing;

[[gnu::noinline]] void join_line(Runtime& runtime, CopyStream& stream, CopyQueue& queue, Direction direction,
                                 bool first = false) {
  RoomWaiter& waiter = stream.waiters[direction];
  if (waiter.is_linked()) return;
  waiter.stream = &stream;
  first ? queue.lines[direction].push_front(waiter) : queue.lines[direction].push_back(waiter);
  runtime.copy_queues.activate(queue);
}

// Whether the stream may add a job to that queue now. If not, its QP gets a turn when it may.
bool admit(Runtime& runtime, CopyStream& stream, CopyQueue& queue, Direction direction) {
  if (stream.has_pending() && stream.queue != &queue) stream.draining = true;
  if (stream.draining) return false;
  RoomWaiter::Pass& pass = stream.waiters[direction].pass;
  if (pass == RoomWaiter::Pass::kGiven) [[unlikely]] {
    pass = RoomWaiter::Pass::kUsed;
    // Others that were let in with it may have taken the room. It has had nothing, so it keeps its place.
    if (!queue.has_room(direction)) return join_line(runtime, stream, queue, direction, true), false;
  }
  if (queue.has_room(direction) && (queue.lines[direction].empty() || pass == RoomWaiter::Pass::kUsed)) [[likely]]
    return true;
  join_line(runtime, stream, queue, direction);
  return false;
}

CopyEntry& push_entry(Runtime& runtime, CopyStream& stream, CopyQueue& queue, CopyEntry::Kind kind,
                      const CopyFor& packet) {
  if (queue.empty()) runtime.copy_queues.activate(queue);
  CopyEntry& entry = queue.push(kind, runtime.keys.quiescence().announced(runtime.worker));
  entry.stream = &stream;
  entry.role = packet.role;
  entry.number = packet.number;
  entry.fault = packet.fault;
  stream.queue = &queue;
  stream.submitted++;
  return entry;
}

uint8_t* add_job(CopyQueue& queue, CopyEntry& entry, CopyJob::Kind kind, const Backing::Part& part,
                 const Granted& granted) {
  entry.key = granted.key;
  entry.address = granted.address;
  entry.action = granted.action;
  if (queue.notes_origins) [[unlikely]] {
    const bool local = granted.action == keys::Action::kLocalRead || granted.action == keys::Action::kLocalWrite;
    queue.ring().origin_at(entry.start) = {value(entry.stream->qp->number), !local};
  }
  return queue.add_job(entry, {kind, static_cast<uint16_t>(part.bytes), part.region, part.address});
}

// To the QP's windows and its pacer, the frame has now been sent.
CopyEntry& push_frame(Runtime& runtime, QueuePair& qp, CopyQueue& queue, CopyEntry::Kind kind, const CopyFor& packet,
                      const FrameSink& sink, const wire::Draft& draft) {
  CopyEntry& entry = push_entry(runtime, qp.stream(packet.role), queue, kind, packet);
  entry.offset = draft.payload - sink.next();
  ROCED_ASSERT(entry.offset <= entry.headers.size());
  std::memcpy(entry.headers.data(), sink.next(), entry.headers.size());
  entry.bytes = 0;
  entry.key = {};
  entry.frame_bytes = draft.frame_bytes;
  entry.link = packet.link.value_or(qp.link);
  entry.multicast = packet.multicast;
  queue.tenant = qp.rate.limits.tenant;
  queue.link = entry.link;
  qp.counters.sent.add(1, draft.frame_bytes);
  if (qp.rate.pacer.is_limiting()) [[unlikely]]
    qp.rate.pacer.on_sent(*qp.congestion, draft.frame_bytes);
  return entry;
}

bool has_entry(Runtime& runtime, CopyStream& stream) {
  if (stream.queue->has_room_for_entry()) return true;
  join_line(runtime, stream, *stream.queue, kOutbound);
  return false;
}

[[gnu::noinline]] Copy refuse_if_broken(Runtime& runtime, const QueuePair& qp, const Granted& granted, uint32_t bytes) {
  if (granted.backing.is_intact()) return Copy::kStarted;
  record_refusal(runtime, qp, granted.action, keys::Refusal::kMemoryGone, {granted.key, granted.address, bytes, 0});
  return Copy::kFailed;
}

}  // namespace

CopyStream& use_stream(Runtime& runtime, QueuePair& qp, Stream role) {
  CopyStream& stream = qp.stream(role);
  if (stream.has_pending()) [[likely]]
    return stream;
  if (!stream.is_waiting()) stream.stalled_since = runtime.now;
  stream.qp = &qp;
  qp.copying |= QueuePair::bit_of(role);
  return stream;
}

bool await_copies(QueuePair& qp, Stream role) {
  if (!qp.has_pending_copies(role)) return true;
  qp.stream(role).draining = true;
  return false;
}

Copy Placement::add(const Granted& to, std::span<const uint8_t> bytes, bool last) {
  for (uint32_t done = 0; done < bytes.size();) {
    const Backing::Part part = to.backing.part_at(to.offset + done, bytes.size() - done);
    if (position_ + part.bytes <= placed_before_) [[unlikely]] {
      // It was placed before the packet had to wait.
    } else if (part.engine != nullptr) {
      CopyQueue& queue = part.engine->queue(qp_.lane);
      if (!admit(runtime_, use_stream(runtime_, qp_, packet_.role), queue, kInbound)) {
        stream_.placed = position_;
        return Copy::kWait;
      }
      CopyEntry& entry = push_entry(runtime_, stream_, queue, CopyEntry::kPlace, packet_);
      memory::copy(add_job(queue, entry, CopyJob::kWrite, part, to), &bytes[done], part.bytes);
    } else if (part.host != nullptr) {
      if (!await_copies(qp_, packet_.role)) {
        stream_.placed = position_;
        return Copy::kWait;
      }
      memory::place(part.host, &bytes[done], part.bytes, last && done + part.bytes == bytes.size());
      if (refuse_if_broken(runtime_, qp_, to, part.bytes) == Copy::kFailed) return Copy::kFailed;
    }
    done += part.bytes;
    position_ += part.bytes;
  }
  return Copy::kStarted;
}

Gathering::Gathering(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink, const wire::Draft& draft,
                     uint32_t bytes)
    : runtime_(runtime),
      qp_(qp),
      packet_(packet),
      stream_(qp.stream(packet.role)),
      sink_(sink),
      draft_(draft),
      bytes_(bytes),
      gathered_before_(stream_.gathering == packet.number ? stream_.gathered : 0),
      out_(gathered_before_ != 0 ? qp.assembly(packet.role) : draft.payload) {
  stream_.gathered = 0;
}

// Whatever is in the draft was read with no copies pending, so no earlier frame still needs the assembly.
void Gathering::move_to_assembly() {
  if (out_ == draft_.payload) std::copy_n(draft_.payload, position_, out_ = qp_.assembly(packet_.role));
}

[[gnu::noinline]] Copy Gathering::wait() {
  move_to_assembly();
  stream_.gathered = position_;
  stream_.gathering = packet_.number;
  return Copy::kWait;
}

Copy Gathering::add(const Granted& from, uint32_t bytes) {
  for (uint32_t done = 0; done < bytes;) {
    const Backing::Part part = from.backing.part_at(from.offset + done, bytes - done);
    if (position_ + part.bytes <= gathered_before_) [[unlikely]] {
      // It was read before the packet had to wait.
    } else if (part.engine != nullptr) {
      CopyQueue& queue = part.engine->queue(qp_.lane);
      if (!admit(runtime_, use_stream(runtime_, qp_, packet_.role), queue, kOutbound)) return wait();
      if (part.bytes == bytes_) [[likely]] {
        add_job(queue, push_frame(runtime_, qp_, queue, CopyEntry::kFrame, packet_, sink_, draft_), CopyJob::kRead,
                part, from);
        out_ = nullptr;
        return Copy::kStarted;
      }
      move_to_assembly();
      CopyEntry& entry = push_entry(runtime_, stream_, queue, CopyEntry::kPiece, packet_);
      entry.offset = position_;
      add_job(queue, entry, CopyJob::kRead, part, from);
    } else {
      if (!await_copies(qp_, packet_.role)) return wait();
      part.host != nullptr ? memory::fetch(out_ + position_, part.host, part.bytes)
                           : void(std::memset(out_ + position_, 0, part.bytes));
      if (refuse_if_broken(runtime_, qp_, from, part.bytes) == Copy::kFailed) return Copy::kFailed;
    }
    done += part.bytes;
    position_ += part.bytes;
  }
  return Copy::kStarted;
}

Copy Gathering::commit() {
  if (out_ == nullptr) return Copy::kStarted;
  ROCED_ASSERT(position_ == bytes_);
  if (!stream_.has_pending()) {
    out_ == draft_.payload ? sink_.commit(draft_.frame_bytes) : sink_.commit(draft_, {out_, bytes_});
    return Copy::kStarted;
  }
  if (!has_entry(runtime_, stream_)) return wait();
  push_frame(runtime_, qp_, *stream_.queue, CopyEntry::kAssembledFrame, packet_, sink_, draft_).bytes = bytes_;
  return Copy::kStarted;
}

[[gnu::flatten]] Copy place_one(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const Granted& to,
                                std::span<const uint8_t> bytes, bool last) {
  return Placement(runtime, qp, packet).add(to, bytes, last);
}

[[gnu::flatten]] Copy gather_one(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                 const wire::Draft& draft, const Granted& from, uint32_t bytes) {
  Gathering gathering(runtime, qp, packet, sink, draft, bytes);
  const Copy copy = gathering.add(from, bytes);
  return copy == Copy::kStarted ? gathering.commit() : copy;
}

Copy commit_behind_copies(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                          const wire::Draft& draft, std::span<const uint8_t> payload) {
  CopyStream& stream = qp.stream(packet.role);
  if (!stream.has_pending()) {
    payload.empty() ? sink.commit(draft.frame_bytes) : sink.commit(draft, payload);
    return Copy::kStarted;
  }
  CopyQueue& queue = *stream.queue;
  if (payload.empty() ? !has_entry(runtime, stream) : !admit(runtime, stream, queue, kOutbound)) return Copy::kWait;
  CopyEntry& entry = push_frame(runtime, qp, queue, CopyEntry::kFrame, packet, sink, draft);
  if (!payload.empty()) {
    memory::copy(queue.add_job(entry, {CopyJob::kSkip, static_cast<uint16_t>(payload.size()), 0, 0}), payload.data(),
                 payload.size());
  }
  return Copy::kStarted;
}

void request_ack_for(const QueuePair& qp, uint64_t number) {
  if (!qp.has_pending_copies(Stream::kSources)) return;
  const CopyStream& stream = qp.stream(Stream::kSources);
  for (uint32_t index = stream.queue->size(); index-- != 0;) {
    CopyEntry& entry = (*stream.queue)[index];
    if (entry.orphan || entry.stream != &stream) return;
    if (entry.kind >= CopyEntry::kFrame && entry.number == number)
      return qp.outer_headers.request_ack(entry.headers.data());
    if (entry.number != number + 1) return;  // those are pieces of the next packet
  }
}

Copy run_atomic(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const Granted& word, CopyJob::Kind kind,
                const ipc::AtomicOperands& operands, SavedRequest& saved) {
  Backing::Part part = word.backing.part_at(word.offset, sizeof(uint64_t));
  if (part.engine == nullptr) {
    if (!await_copies(qp, packet.role)) return Copy::kWait;
    saved.original = part.host != nullptr ? ipc::apply_atomic(kind, part.host, operands) : 0;
    return refuse_if_broken(runtime, qp, word, part.bytes);
  }
  CopyQueue& queue = part.engine->queue(qp.lane);
  CopyStream& stream = use_stream(runtime, qp, packet.role);
  if (!admit(runtime, stream, queue, kInbound)) return Copy::kWait;
  CopyEntry& entry = push_entry(runtime, stream, queue, CopyEntry::kAtomic, packet);
  entry.offset = &saved - qp.scratch->history.saved.data();
  part.bytes = sizeof operands;
  std::memcpy(add_job(queue, entry, kind, part, word), &operands, sizeof operands);
  saved.running = true;
  return Copy::kStarted;
}

}  // namespace roced::transport
