#include "daemon/transport/carry.h"

#include "daemon/transport/dispatch.h"
#include "daemon/transport/rate_limits.h"
#include "daemon/transport/requester/completer.h"

namespace roced::transport {
namespace {

[[gnu::flatten]] void carry_record(state::Image& image, Runtime& runtime, QueuePair& qp) {
  const uint16_t tenant = qp.rate.limits.tenant;
  image.carry(static_cast<QpRecord&>(qp));
  const bool has_peer = image.pass(qp.share.peer != nullptr);
  Peer::Key peer = qp.share.peer != nullptr ? qp.share.peer->key : Peer::Key{};
  if (has_peer) image.carry(peer);
  if (!image.is_loading()) return;
  qp.sends().find_next();
  // The settings may have changed.
  RateLimits& limits = qp.rate.limits;
  std::get<uint16_t>(peer) = limits.tenant = tenant;
  review_limits(runtime, limits, qp.state());
  if (qp.congestion == nullptr) {
    qp.rate.pacer = {};
    qp.responder.cnp_owed = false;
    qp.bth_template = {};
  }
  if (has_peer) runtime.peers.connect_to(qp, peer, runtime.recovery);
}

void carry_history(state::Image& image, Runtime& runtime, const QueuePair& qp) {
  if (qp.responder.saved_count == 0) return;
  ReplyHistory& history = qp.scratch->history;
  image.carry_bytes(history.saved.data(),
                    std::min<size_t>(qp.responder.saved_count, history.saved.size()) * sizeof(SavedRequest));
  image.carry(history.reading);
  if (image.is_loading()) runtime.kept_responses.adopt(history.reading);
}

void carry_work(state::Image& image, const QueuePair& qp) {
  const SendQueue sends = qp.sends();
  for (uint32_t index = sends.completed(); index != sends.fetched(); index++) {
    SendWork& work = sends.at(index);
    image.carry(work);
    const size_t body = work.is_inline() ? work.wqe.count : work.wqe.count * sizeof(LocalBuffer);
    image.carry_bytes(work.inline_data(),
                      std::clamp(body, sizeof(LocalBuffer), qp.send_ring.copy_stride - sizeof work));
  }
  const ResponderState& responder = qp.responder;
  for (uint32_t count = responder.released; count != responder.held; count++) image.carry(qp.held_at(count));
  if (responder.open == wire::Operation::kUnknown && !responder.has_receive) return;
  ArrivingMessage& message = qp.scratch->message;
  image.carry(message);
  message.receive.buffers = {message.receive_buffers.data(), message.receive.buffers.size()};
}

void carry_recovery(state::Image& image, const QueuePair& qp) {
  Recovery& recovery = qp.scratch->recovery;
  if (qp.responder.rereads != 0) image.carry(recovery.rereads);
  if (qp.requester.has_request_holes) image.carry(recovery.missing_requests);
  if (qp.requester.cuts != 0) image.carry(recovery.read_cuts);
  const auto unless_zero = [&](auto&... fields) { (image.carry_unless_zero(fields), ...); };
  unless_zero(recovery.first_nak, recovery.next_nak, recovery.last_ahead, recovery.duplicate, recovery.withdrawal,
              qp.scratch->limit_clocks);
}

void carry_backlog(state::Image& image, Runtime& runtime, const QueuePair& qp, CopyStream& stream) {
  if (!image.is_loading()) {
    runtime.backlogs.for_each(stream.backlog, [&](const wire::Packet& packet) {
      const uint8_t* first = packet.ip_header().data();
      const size_t headers = packet.payload().data() - first, bytes = headers + packet.payload().size();
      image.put(headers, bytes, packet);
      std::memcpy(image.advance(bytes), first, bytes);
    });
    return image.put(size_t{0});
  }
  // Fewer workers have less room. What does not fit is lost, with all that follows it.
  bool fits = true;
  for (auto headers = image.get<size_t>(); headers != 0; headers = image.get<size_t>()) {
    const auto [bytes, packet] = image.get<std::pair<size_t, wire::Packet>>();
    const wire::Packet moved = packet.moved_to(image.advance(bytes) + headers);
    fits = fits && runtime.backlogs.push(stream.backlog, moved, qp.engine.queue(qp.lane).backlogged);
    if (fits) continue;
    runtime.drop(wire::Drop::kMemoryStalled);
    if (stream.backlog.empty()) stream.placed = 0;
  }
}

// It loses its place in any line for room, and takes a new one in its next turn.
void carry_stream(state::Image& image, Runtime& runtime, QueuePair& qp, Stream role) {
  CopyStream& stream = qp.stream(role);
  if (!image.pass(!image.is_loading() && (stream.qp != nullptr || qp.responder.revoking))) return;
  stream.qp = &qp;
  image.carry(stream.submitted, stream.finished, stream.draining, stream.placed, stream.gathered, stream.gathering,
              stream.stalled_since, stream.next_rnr_nak);
  if (stream.gathered != 0) image.carry_bytes(qp.assembly(role), wire::kMaxPayload);
  carry_backlog(image, runtime, qp, stream);
}

void lose_held_packets(Runtime& runtime, QueuePair& qp) {
  constexpr auto kNone = HeldPackets::Id::kNone;
  qp.responder.held_requests = kNone;
  if (std::exchange(qp.requester.held_responses, kNone) != kNone && !qp.is_stopped()) go_back(runtime, qp);
}

}  // namespace

ScratchInUse ScratchInUse::of(const QueuePair& qp) {
  constexpr size_t kMostWork = 64 << 10;
  const bool sends = qp.sends().completed() != qp.sends().fetched();
  return {qp.responder.saved_count != 0 ? uint32_t{sizeof(ReplyHistory)} : 0,
          sends ? static_cast<uint32_t>(std::min(SendRing::private_bytes(qp.shape), kMostWork)) : 0};
}

void ScratchInUse::fault_in(const QueuePair& qp) const {
  std::fill_n(reinterpret_cast<uint8_t*>(&qp.scratch->history), history_bytes, 0);
  std::fill_n(qp.scratch->send_copies(), work_bytes, 0);
  qp.scratch->limit_clocks = {};  // which lies with the streams and the line for the peer's window
  const uint32_t next = qp.sends().header().completed;
  ipc::is_ready(qp.send_ring.shared.at(next), next);
}

void carry_qp(state::Image& image, Runtime& runtime, QueuePair& qp, bool cold) {
  carry_record(image, runtime, qp);
  carry_history(image, runtime, qp);
  if (!cold || spare_scratch(qp).empty()) {
    carry_work(image, qp);
    carry_recovery(image, qp);
    for (const Stream role : {Stream::kSources, Stream::kResults, Stream::kResponder})
      carry_stream(image, runtime, qp, role);
  }
  if (image.is_loading()) lose_held_packets(runtime, qp);
}

void carry_copies(state::Image& image, Runtime& runtime, CopyQueue& queue,
                  const std::function<QueuePair&(wire::Qpn)>& find) {
  queue.carry(image);
  for (uint32_t index = 0; index < queue.size(); index++) {
    CopyEntry& entry = queue[index];
    if (entry.orphan) continue;
    QueuePair& qp = find(image.pass(image.is_loading() ? wire::Qpn{} : entry.stream->qp->number));
    entry.stream = &qp.stream(entry.role);
    entry.stream->queue = &queue;
    queue.tenant = qp.rate.limits.tenant;
    if (entry.kind == CopyEntry::kAssembledFrame) image.carry_bytes(qp.assembly(entry.role), wire::kMaxPayload);
  }
  if (!image.is_loading() || (queue.empty() && !queue.holds_memory)) return;
  const bool holds_memory = queue.holds_memory;
  runtime.copy_queues.activate(queue);
  queue.holds_memory = holds_memory;
}

void make_up_for(Time pause, QueuePair& qp) {
  qp.requester.deadline = later_by(qp.requester.deadline, pause);
  qp.requester.probe.make_up_for(pause);
  if (qp.is_copying(Stream::kSources)) qp.stream(Stream::kSources).stalled_since += pause;
  if (qp.is_copying(Stream::kResponder) || qp.responder.revoking) qp.stream(Stream::kResponder).stalled_since += pause;
}

}  // namespace roced::transport
