#include "daemon/transport/copies/waiting_packets.h"

#include "daemon/transport/copies/submit.h"
#include "daemon/transport/requester/completer.h"

namespace roced::transport {
namespace {

using namespace std::chrono_literals;

// Half of what the peer's retries take, if it has the same settings. No sooner, because an RNR NAK ends a connection
// whose rnr_retry is 0. An XRC receive QP has no retry count, so the usual one stands in.
Time longest_silence(const QueuePair& qp) {
  const int retries = qp.is_xrc_target() ? 7 : qp.attributes.retry_cnt;
  return qp.attributes.timeout == 0 ? Time(250ms) : ack_timeout(qp) * (retries + 1) / 2;
}

// The wait grows with the stall, so that a few RNR retries last long.
wire::Syndrome rnr_nak_after(Time stalled) {
  constexpr uint8_t kShortest = 12, kLongest = 27;  // 0.64 and 123 ms
  uint8_t code = kShortest;
  while (code < kLongest && wire::rnr_wait(wire::rnr_syndrome(code)) < stalled) code++;
  return wire::rnr_syndrome(code);
}

// A NAK acknowledges all that comes before it, so it must name no later than the first request that is not done, or
// the one that the peer is asking for. It also costs the peer a retry if it names one beyond a reply that the peer
// lacks. But a reply that is pending may only be a repeat, and then a NAK that names it is ignored. So pending replies
// count only for a stall's first NAK: after that, the peer asks for the first one that it lacks.
wire::Psn first_unfinished(const QueuePair& qp, const wire::Packet& packet) {
  const CopyStream& stream = qp.stream(Stream::kResponder);
  const bool with_replies = stream.next_rnr_nak < stream.stalled_since + longest_silence(qp);
  const ResponderState& state = qp.responder;
  uint32_t back = 0;
  const auto reach = [&](wire::Psn psn) {
    if (const uint32_t distance = state.expected.since(psn); distance <= wire::Psn::kHalfRange)
      back = std::max(back, distance);
  };
  const bool probe = packet.traits().operation == wire::Operation::kWrite && packet.payload().empty();
  reach(packet.psn() + (probe ? 1 : 0));
  if (state.fault) reach(state.fault->psn);  // which is reported only once the copies are over
  if (state.holds_completions()) reach(qp.held_at(state.released).psn);
  for (uint64_t count = state.replying; with_replies && count != state.saved_count; count++) {
    if (const SavedRequest& saved = qp.saved_at(count); saved.sent != saved.packets) reach(saved.psn + saved.sent);
  }
  for (uint32_t index = 0, left = stream.submitted - stream.finished; left != 0; index++) {
    const CopyEntry& entry = (*stream.queue)[index];
    if (entry.orphan || entry.stream != &stream) continue;
    if (with_replies || entry.kind == CopyEntry::kPlace) reach(wire::Psn(entry.number));
    left--;
  }
  return wire::Psn(state.expected.value() - back);
}

[[gnu::noinline]] void refuse_for_now(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  CopyStream& stream = qp.stream(Stream::kResponder);
  drop_waiting_packets(runtime, qp, Stream::kResponder);
  runtime.drop(wire::Drop::kMemoryStalled);
  FrameSink& sink = *runtime.sinks[qp.link];
  if (runtime.now < stream.next_rnr_nak || !sink.has_room()) return;
  const wire::Headers headers{.opcode = wire::Opcode::kAcknowledge,
                              .syndrome = rnr_nak_after(runtime.now - stream.stalled_since),
                              .destination = qp.peer(),
                              .psn = first_unfinished(qp, packet),
                              .msn = qp.responder.msn,
                              .prefix = qp.service};
  sink.commit(wire::write_headers(sink.next(), qp.outer_headers, headers, 0).frame_bytes);
  stream.next_rnr_nak = runtime.now + std::min<Time>(wire::rnr_wait(headers.syndrome), longest_silence(qp) / 4) / 2;
  runtime.count(&ProtocolCounts::rnr_naks_sent, qp.link);
  if (!qp.engine.has_stalled.exchange(true)) runtime.counters.stalled_clients++;
}

}  // namespace

[[gnu::noinline]] void keep_waiting_packet(Runtime& runtime, QueuePair& qp, Stream role, const wire::Packet& packet) {
  qp.pending |= kEverything;
  CopyStream& stream = use_stream(runtime, qp, role);
  if (runtime.backlogs.push(stream.backlog, packet, qp.engine.queue(qp.lane).backlogged)) return;
  if (stream.backlog.empty()) stream.placed = 0;
  runtime.drop(wire::Drop::kMemoryStalled);
}

void drop_waiting_packets(Runtime& runtime, QueuePair& qp, Stream role) {
  if (!qp.is_copying(role)) return;
  CopyStream& stream = qp.stream(role);
  while (!stream.backlog.empty()) runtime.backlogs.pop(stream.backlog, qp.engine.queue(qp.lane).backlogged);
  stream.placed = 0;
}

bool refuse_if_stalled(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const CopyStream& stream = qp.stream(Stream::kResponder);
  if (runtime.now - stream.stalled_since < longest_silence(qp) || !(stream.is_active() || qp.responder.revoking))
    return false;
  // It may be this worker that was held up, and has yet to see what the engine did meanwhile.
  if (stream.has_pending() && (stream.queue->poll() || stream.queue->done() != 0)) return false;
  refuse_for_now(runtime, qp, packet);
  return true;
}

}  // namespace roced::transport
