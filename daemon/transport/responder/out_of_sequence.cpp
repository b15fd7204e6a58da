#include "daemon/transport/responder/out_of_sequence.h"

#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/responder/replier.h"
#include "daemon/transport/responder/verdict.h"

namespace roced::transport {
namespace {

using wire::Operation;

// The specification asks for one sequence NAK, but a peer that does not probe waits out its ACK timeout if that is
// lost, or if the packet is lost again. So up to this many are sent. Each may cost the peer a retry.
constexpr uint8_t kMostNaks = 3;

// Queues part of a saved READ, from its packet number `skipped` on, if that is what the packet asks for.
bool reread(QueuePair& qp, const wire::Packet& packet, uint64_t count, uint32_t skipped) {
  ResponderState& state = qp.responder;
  SavedRequest& saved = qp.saved_at(count);
  const uint64_t offset = uint64_t{skipped} << qp.mtu_shift(), rest = saved.length - offset;
  if (keys::Key(packet.rkey()) != saved.key || packet.address() != saved.address + offset) return false;
  if (packet.dma_length() == rest) {
    saved.sent = saved.restart = skipped;
    state.replying = std::min(state.replying, count);
    return true;
  }
  if (packet.dma_length() == 0 || packet.dma_length() > rest || state.rereads == qp.scratch->recovery.rereads.size())
    return false;
  SavedRequest& part = (qp.reread_at(state.first_reread + state.rereads++) = {count, saved}).part;
  part.psn = packet.psn();
  part.place += skipped;
  part.packets = qp.packets_for(packet.dma_length());
  part.sent = part.restart = 0;
  part.address = packet.address();
  part.length = packet.dma_length();
  return true;
}

// If the requester has missed so many readings that the current one looks old to it, the numbers go on from its own.
void follow_requester(Runtime& runtime, Reading& reading, const wire::Packet& request) {
  reading.is_numbered = !request.ack_request();
  if (!reading.is_numbered || !wire::is_superseded(reading.number, request.reading())) return;
  reading.number = request.reading();
  runtime.kept_responses.begin(reading);
}

// Queues the response to a saved request again. Only a READ may reach memory again.
bool replay(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  const uint64_t oldest = state.saved_count - std::min<uint64_t>(state.saved_count, ipc::kMaxReadsAndAtomics);
  for (uint64_t count = state.saved_count; count-- > oldest;) {
    SavedRequest& saved = qp.saved_at(count);
    const uint32_t skipped = packet.psn().since(saved.psn);
    if (skipped >= saved.packets || saved.operation != packet.traits().operation) continue;
    if (saved.operation == Operation::kRead) {
      if (!reread(qp, packet, count, skipped)) continue;
      follow_requester(runtime, qp.scratch->history.reading, packet);
      return true;
    }
    saved.sent = saved.restart = 0;
    state.replying = std::min(state.replying, count);
    return true;
  }
  return false;
}

bool offers_selective_repeat(const wire::Packet& packet) {
  return packet.opcode() == wire::Opcode::kWriteOnly && packet.dma_length() == 0 &&
         packet.rkey() == wire::kSelectiveRepeatMark && packet.address() == wire::kSelectiveRepeatMark;
}

// A peer that keeps starting over, for half an ACK timeout, is not getting our answers. So they take another path.
void note_repeat(const Runtime& runtime, QueuePair& qp, wire::Psn psn) {
  constexpr Time kWithNoTimeout = std::chrono::milliseconds(32);
  Recovery::Repeats& repeats = qp.scratch->recovery.repeats;
  if (repeats.since == Time{} || repeats.expected != qp.responder.expected) {
    repeats = {runtime.now, qp.responder.expected, psn};
    return;
  }
  const bool starts_over = std::exchange(repeats.last, psn).since(psn) < wire::Psn::kHalfRange;
  if (starts_over && runtime.now - repeats.since >= (qp.attributes.timeout != 0 ? ack_timeout(qp) / 2 : kWithNoTimeout))
    qp.outer_headers.take_next_source_port();
}

void take_duplicate(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  note_repeat(runtime, qp, packet.psn());
  runtime.count(&ProtocolCounts::duplicate_requests, qp.link);
  if (state.revoking && refuse_if_stalled(runtime, qp, packet)) return;
  if (offers_selective_repeat(packet) && runtime.recovery.selective_repeat)
    state.peer_is_selective = state.selective_ack_owed = true;
  if (!is_acknowledged(packet.traits().operation)) {
    if (!replay(runtime, qp, packet)) runtime.drop(wire::Drop::kUnmatchedDuplicate);
    return;
  }
  // Only a Roced peer, which learns from it what it has lost, gets an ACK under the PSN of a response.
  if (!state.peer_is_selective && newest_has_response(qp)) {
    if (!packet.ack_request()) return;
    state.acknowledges_duplicate = true;
    qp.scratch->recovery.duplicate = packet.psn();
  }
  if (!state.owed) state.owed = wire::Syndrome::kAck;
}

// Keeps a request that has come before its turn. Returns false if the peer must go back instead.
bool hold_request(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  if (!state.peer_is_selective || state.nak_sent) return false;
  HeldPackets& held = runtime.held_packets;
  if (state.held_requests == HeldPackets::Id::kNone) state.held_requests = held.open(&qp.events, state.expected);
  if (state.held_requests == HeldPackets::Id::kNone) return false;
  const bool read = packet.opcode() == wire::Opcode::kReadRequest;
  if (!held.hold(state.held_requests, packet, read ? qp.packets_for(packet.dma_length()) : 1))
    runtime.drop(wire::Drop::kOutOfSequence, qp.link);
  state.owed = wire::Syndrome::kAck;
  return true;
}

void send_nak(Runtime& runtime, QueuePair& qp) {
  using namespace std::chrono_literals;
  ResponderState& state = qp.responder;
  const Peer& peer = *qp.share.peer;
  const Time wait = std::max<Time>(2 * std::max(peer.window.round_trip(), peer.nak_round_trip), 4ms);
  state.owed = wire::Syndrome::kSequenceError;
  qp.scratch->recovery.next_nak = runtime.now + (state.naks_left == kMostNaks ? wait : 4 * wait);
}

void report_gap(Runtime& runtime, QueuePair& qp, uint32_t ahead) {
  constexpr uint32_t kReordered = 8;
  ResponderState& state = qp.responder;
  const uint32_t before = std::exchange(qp.scratch->recovery.last_ahead, ahead);
  if (!std::exchange(state.nak_sent, true)) {
    qp.responder.has_lost_packets = true;
    qp.scratch->recovery.first_nak = runtime.now;
    state.naks_left = kMostNaks;
    send_nak(runtime, qp);
  } else if (state.naks_left > 1 && ahead + kReordered < before) {  // the peer went back, and lost it again
    state.naks_left--;
    send_nak(runtime, qp);
  }
}

}  // namespace

void take_unexpected(Runtime& runtime, QueuePair& qp, wire::Packet packet) {
  ResponderState& state = qp.responder;
  qp.pending |= kEverything;
  if (state.fault) return runtime.drop(wire::Drop::kQpNotReady);
  const uint32_t ahead = packet.psn().since(state.expected);
  if (ahead > wire::Psn::kHalfRange) return take_duplicate(runtime, qp, packet);
  // The longest READ takes exactly half of all PSNs, so its duplicate lies on the border.
  if (ahead == wire::Psn::kHalfRange && replay(runtime, qp, packet)) return;
  if (hold_request(runtime, qp, packet)) return;
  runtime.drop(wire::Drop::kOutOfSequence, qp.link);
  report_gap(runtime, qp, ahead);
}

void time_nak(const Runtime& runtime, const QueuePair& qp) {
  const Time sample = runtime.now - qp.scratch->recovery.first_nak;
  Time& known = qp.share.peer->nak_round_trip;
  known = known == Time{} ? sample : std::min(sample, 2 * known);
}

void repeat_nak(Runtime& runtime, QueuePair& qp) {
  ResponderState& state = qp.responder;
  if (runtime.now >= qp.scratch->recovery.next_nak) {
    state.naks_left--;
    send_nak(runtime, qp);
  }
  if (may_repeat_nak(qp)) qp.rate.paused_until = std::min(qp.rate.paused_until, qp.scratch->recovery.next_nak);
}

}  // namespace roced::transport
