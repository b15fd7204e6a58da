#include "daemon/transport/responder/responder.h"

#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/key_work.h"
#include "daemon/transport/responder/replier.h"
#include "daemon/transport/xrc.h"
#include "ipc/access.h"

namespace roced::transport {
namespace {

using keys::Action;
using wire::Operation;

// The specification asks for one sequence NAK, but a peer that does not probe waits out its ACK timeout if that is
// lost, or if the packet is lost again. So up to this many are sent. Each may cost the peer a retry.
constexpr uint8_t kMostNaks = 3;

// What became of a request at the expected PSN.
struct Verdict {
  enum Kind : uint8_t { kExecuted, kNoReceive, kFailed, kWaiting } kind;
  Fault fault{};
};

constexpr Verdict kExecuted{Verdict::kExecuted}, kNoReceive{Verdict::kNoReceive}, kWaiting{Verdict::kWaiting};
constexpr Verdict failed(Fault fault) { return {Verdict::kFailed, fault}; }
constexpr Verdict verdict_on(Copy copy, Fault fault) {
  return copy == Copy::kStarted ? kExecuted : copy == Copy::kWait ? kWaiting : failed(fault);
}

bool fits_sequence(const ResponderState& state, wire::OpcodeInfo opcode) {
  if (opcode.operation == Operation::kUnknown) return false;
  return state.open == (opcode.has(wire::kFirst) ? Operation::kUnknown : opcode.operation);
}

bool qp_allows(const QueuePair& qp, Operation operation) {
  const uint32_t flags = qp.attributes.qp_access_flags;
  switch (operation) {
    case Operation::kWrite:
    case Operation::kAtomicWrite: return (flags & IBV_ACCESS_REMOTE_WRITE) != 0;
    case Operation::kRead: return (flags & IBV_ACCESS_REMOTE_READ) != 0;
    case Operation::kAtomic: return (flags & IBV_ACCESS_REMOTE_ATOMIC) != 0;
    case Operation::kFlush: return (flags & ipc::kAccessFlushGlobal) != 0;
    default: return true;
  }
}

// The request that a new one would displace must have been answered.
bool has_slot(QueuePair& qp) {
  ResponderState& state = qp.responder;
  const uint32_t slots = qp.attributes.max_dest_rd_atomic;
  return slots != 0 && (state.saved_count - state.replying < slots || qp.saved_at(state.saved_count - slots).answered);
}

bool payload_fits(const QueuePair& qp, wire::OpcodeInfo opcode, size_t bytes) {
  if (opcode.operation == Operation::kAtomicWrite) return bytes == sizeof(uint64_t);
  if (opcode.operation != Operation::kSend && opcode.operation != Operation::kWrite) return bytes == 0;
  if (!opcode.has(wire::kLast)) return bytes == qp.mtu();
  return bytes <= qp.mtu() && (bytes != 0 || opcode.has(wire::kFirst));
}

// A UC message that was abandoned leaves its receive to the next, and a packet that had to wait finds its own.
Verdict find_receive(QueuePair& qp) {
  if (qp.responder.has_receive) [[unlikely]] {
    for (LocalBuffer& buffer : qp.receive().buffers) buffer.generation = keys::Generation::kAny;
    return kExecuted;
  }
  if (take_receive(qp)) [[likely]]
    return kExecuted;
  return holds_most_completions(qp) && qp.has_pending_copies(Stream::kResponder) ? kWaiting : kNoReceive;
}

void finish_receive(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, ibv_wc_opcode kind,
                    keys::Ticket ticket) {
  const wire::OpcodeInfo opcode = packet.traits();
  ipc::Completion completion{};
  completion.byte_length = qp.responder.received;
  completion.opcode = kind;
  if (opcode.has(wire::kImmediate)) {
    completion.immediate = packet.immediate();
    completion.flags = IBV_WC_WITH_IMM;
  } else if (opcode.has(wire::kIeth)) {
    completion.immediate = packet.key_to_invalidate();
    completion.flags = IBV_WC_WITH_INV;
  }
  complete_receive(runtime, qp, completion, packet.solicited(), ticket);
}

Verdict execute_send(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  ResponderState& state = qp.responder;
  if (opcode.has(wire::kFirst)) {
    if (const Verdict found = find_receive(qp); found.kind != Verdict::kExecuted) return found;
    state.received = 0;
    if (qp.receive().malformed) return failed(Fault::kBadReceiveBuffer);
    if (!opcode.has(wire::kLast)) note_destinations(runtime, qp.receiving_actor(), qp.receive().buffers);
  }
  if (state.received + packet.payload().size() > std::min(qp.receive().capacity, ipc::kMaxMessage)) {
    return failed(Fault::kReceiveTooSmall);
  }
  const Copy copy =
      scatter(runtime, qp, {Stream::kResponder, packet.psn().value(), Fault::kBadReceiveBuffer}, qp.receiving_actor(),
              qp.receive().buffers, state.received, packet.payload(), !opcode.has(wire::kLast));
  if (copy != Copy::kStarted) return verdict_on(copy, Fault::kBadReceiveBuffer);
  if (opcode.has(wire::kIeth) && !await_copies(qp, Stream::kResponder)) {  // a message that fails invalidates nothing
    qp.stream(Stream::kResponder).placed = packet.payload().size();
    return kWaiting;
  }
  state.received += packet.payload().size();
  if (!opcode.has(wire::kLast)) return kExecuted;

  keys::Ticket ticket = keys::Ticket::kNone;
  if (opcode.has(wire::kIeth)) {
    const keys::Outcome outcome =
        run_invalidate(runtime, qp, Action::kSendInvalidate, keys::Key(packet.key_to_invalidate()));
    if (outcome.refusal != keys::Refusal::kNone) return failed(Fault::kBadInvalidate);
    ticket = outcome.ticket;
  }
  finish_receive(runtime, qp, packet, IBV_WC_RECV, ticket);
  return kExecuted;
}

// For a packet of a WRITE that starts or ends where a cut would tear a word. The bytes before such a cut wait for the
// next packet.
[[gnu::noinline]] Copy place_across_words(Runtime& runtime, QueuePair& qp, const CopyFor& packet, Granted to,
                                          std::span<const uint8_t> payload, bool last) {
  std::array<uint8_t, wire::kMaxPayload + memory::kWordBytes> joined;
  const size_t before = qp.responder.carried, size = before + payload.size();
  memory::copy(std::copy_n(qp.scratch->carried.begin(), before, joined.data()), payload.data(), payload.size());
  const size_t after = last ? 0 : to.backing.offset_in_word(to.offset + payload.size());
  to.offset -= before;
  const Copy copy = place_one(runtime, qp, packet, to, {joined.data(), size - after}, last);
  if (copy != Copy::kStarted) return copy;
  std::copy_n(&joined[size - after], after, qp.scratch->carried.begin());
  qp.responder.carried = after;
  return copy;
}

// Every packet is checked against the whole range of its message, and against the mapping that the first one found.
Copy place_write(Runtime& runtime, QueuePair& qp, keys::Access& write, const wire::Packet& packet,
                 wire::OpcodeInfo opcode, Fault fault) {
  const keys::Grant grant = check_access(runtime, qp, Action::kRemoteWrite, write);
  if (!grant) return Copy::kFailed;
  const uint32_t offset = qp.responder.received;
  const std::span payload = packet.payload();
  const bool last = opcode.has(wire::kLast), only = last && opcode.has(wire::kFirst);
  if (opcode.has(wire::kFirst) && !last) qp.responder.carried = 0;
  const bool on_words = only || (qp.responder.carried == 0 &&
                                 (last || grant.backing->offset_in_word(grant.offset + offset + payload.size()) == 0));
  if (uint8_t* host = on_words ? at_hand(runtime, qp, Stream::kResponder, grant, offset, payload.size()) : nullptr) {
    memory::place(host, payload.data(), payload.size(), last);
    if (grant.backing->is_intact()) [[likely]]
      return Copy::kStarted;
  }
  const CopyFor whose{Stream::kResponder, packet.psn().value(), fault};
  const Granted to{*grant.backing, grant.offset + offset, Action::kRemoteWrite, write.key, write.address};
  return on_words ? place_one(runtime, qp, whose, to, payload, last)
                  : place_across_words(runtime, qp, whose, to, payload, last);
}

Verdict execute_write(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  ResponderState& state = qp.responder;
  keys::Access whole{};  // a message of one packet has nothing to remember
  keys::Access& write = opcode.has(wire::kFirst) && opcode.has(wire::kLast) ? whole : qp.scratch->write;
  if (opcode.has(wire::kFirst)) {
    write = {keys::Key(packet.rkey()), packet.address(), packet.dma_length(), IBV_ACCESS_REMOTE_WRITE};
    state.received = 0;
  }
  const bool last = opcode.has(wire::kLast), immediate = opcode.has(wire::kImmediate);
  const uint64_t total = state.received + packet.payload().size();
  if (write.length > ipc::kMaxMessage || (last ? total != write.length : total >= write.length)) {
    return failed(Fault::kMalformedAccess);
  }
  if (const Verdict found = immediate ? find_receive(qp) : kExecuted; found.kind != Verdict::kExecuted) return found;
  const Fault fault = immediate ? Fault::kAccessWithImmediate : Fault::kAccess;
  const Copy copy =
      write.length == 0 ? Copy::kStarted : place_write(runtime, qp, write, packet, opcode, fault);  // C9-88
  if (copy != Copy::kStarted) return verdict_on(copy, fault);
  state.received = total;
  if (immediate) finish_receive(runtime, qp, packet, IBV_WC_RECV_RDMA_WITH_IMM, keys::Ticket::kNone);
  return kExecuted;
}

Verdict accept_read(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, SavedRequest& saved) {
  if (packet.dma_length() > ipc::kMaxMessage) return failed(Fault::kMalformedAccess);
  saved.read = {keys::Key(packet.rkey()), packet.address(), packet.dma_length(), IBV_ACCESS_REMOTE_READ};
  saved.pd = qp.actor.pd;
  saved.place = qp.responder.saved_count << 24;
  saved.packets = qp.packets_for(packet.dma_length());
  if (packet.dma_length() == 0) return kExecuted;  // C9-88
  return check_access(runtime, qp, Action::kRemoteRead, saved.read) ? kExecuted : failed(Fault::kAccess);
}

Verdict execute_atomic(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, SavedRequest& saved) {
  const bool store = without_service(packet.opcode()) == wire::Opcode::kAtomicWrite;
  if (packet.address() % sizeof(uint64_t) != 0 || (store && packet.dma_length() != sizeof(uint64_t))) {
    return failed(Fault::kMalformedAccess);
  }
  using ipc::CopyJob;
  const CopyJob::Kind kind = store                                                         ? CopyJob::kSwap
                             : without_service(packet.opcode()) == wire::Opcode::kFetchAdd ? CopyJob::kFetchAdd
                                                                                           : CopyJob::kCompareSwap;
  ipc::AtomicOperands operands{};
  if (store) {
    std::memcpy(&operands.swap_or_add, packet.payload().data(), sizeof operands.swap_or_add);
  } else {
    operands = {packet.swap_or_add(), packet.compare()};
  }
  const Action action = store ? Action::kRemoteWrite : Action::kRemoteAtomic;
  keys::Access access{keys::Key(packet.rkey()), packet.address(), sizeof(uint64_t),
                      store ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC};
  const keys::Grant grant = check_access(runtime, qp, action, access);
  if (!grant) return failed(Fault::kAccess);
  const memory::Backing& backing = *grant.backing;
  uint8_t* host = at_hand(runtime, qp, Stream::kResponder, grant, 0, sizeof(uint64_t));
  if (host != nullptr && reinterpret_cast<uintptr_t>(host) % sizeof(uint64_t) == 0) [[likely]] {
    saved.original = ipc::apply_atomic(kind, host, operands);
    if (backing.is_intact()) [[likely]]
      return kExecuted;
    record_refusal(runtime, qp, action, keys::Refusal::kMemoryGone, access);
    return failed(Fault::kAccess);
  }
  // A zero-based or fast region can put an aligned address anywhere in memory.
  if (backing.offset_in_word(grant.offset) != 0 ||
      backing.part_at(grant.offset, sizeof(uint64_t)).bytes != sizeof(uint64_t))
    return failed(Fault::kMalformedAccess);
  return verdict_on(run_atomic(runtime, qp, {Stream::kResponder, packet.psn().value()},
                               {backing, grant.offset, action, access.key, access.address}, kind,
                               ipc::AtomicOperands(operands), saved),
                    Fault::kAccess);
}

// The response follows all earlier copies, so making them globally visible takes only a fence.
Verdict execute_flush(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const uint32_t placement = packet.flush() & wire::kFlushPlacementBits, scope = packet.flush() & wire::kFlushScopeBits;
  if (placement == 0 || placement > (wire::kFlushGlobal | wire::kFlushPersistent) || scope > wire::kFlushWholeRegion) {
    return failed(Fault::kInvalidRequest);
  }
  keys::Access access{keys::Key(packet.rkey()), packet.address(), packet.dma_length(),
                      placement * ipc::kAccessFlushGlobal};
  if (scope == wire::kFlushWholeRegion) {
    const std::optional<keys::Snapshot> entry = runtime.keys.snapshot(access.key.index());
    access.address = entry ? entry->span.base : 0;
    access.length = 0;
  }
  ipc::full_fence();
  return check_access(runtime, qp, Action::kRemoteFlush, access) ? kExecuted : failed(Fault::kAccess);
}

// A request that is answered by a response of its own, and not by an ACK.
Verdict execute_saved(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, Operation operation) {
  ResponderState& state = qp.responder;
  if (!has_slot(qp)) return failed(Fault::kMalformedAccess);
  // Built in place, in a slot that no saved request can still be in.
  SavedRequest& saved = qp.saved_at(state.saved_count);
  saved.operation = operation;
  saved.psn = packet.psn();
  saved.msn = state.msn + 1;
  saved.packets = 1;
  saved.sent = saved.restart = saved.read.length = 0;
  saved.answered = saved.running = false;
  const Verdict verdict = operation == Operation::kRead    ? accept_read(runtime, qp, packet, saved)
                          : operation == Operation::kFlush ? execute_flush(runtime, qp, packet)
                                                           : execute_atomic(runtime, qp, packet, saved);
  if (verdict.kind != Verdict::kExecuted) return verdict;
  if (++state.saved_count - state.replying > ipc::kMaxReadsAndAtomics) state.replying++;
  state.expected = state.expected + (saved.packets - 1);
  state.owed.reset();  // its response acknowledges everything before it
  return kExecuted;
}

Verdict execute(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  if (!fits_sequence(qp.responder, opcode) || !qp_allows(qp, opcode.operation)) return failed(Fault::kInvalidRequest);
  if (opcode.has(wire::kXrcEth) && !select_xrc_srq(runtime, qp, packet)) return failed(Fault::kBadXrcSrq);
  if (!payload_fits(qp, opcode, packet.payload().size())) return failed(Fault::kMalformedAccess);
  if (opcode.operation == Operation::kWrite) return execute_write(runtime, qp, packet, opcode);
  if (opcode.operation == Operation::kSend) return execute_send(runtime, qp, packet, opcode);
  return execute_saved(runtime, qp, packet, opcode.operation);
}

bool is_acknowledged(Operation operation) { return operation == Operation::kSend || operation == Operation::kWrite; }

void time_nak(const Runtime& runtime, const QueuePair& qp) {
  const Time sample = runtime.now - qp.scratch->first_nak;
  Time& known = qp.share.peer->nak_round_trip;
  known = known == Time{} ? sample : std::min(sample, 2 * known);
}

bool take_expected(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  ResponderState& state = qp.responder;
  const Verdict verdict = execute(runtime, qp, packet, opcode);
  if (verdict.kind == Verdict::kWaiting) return false;
  if (verdict.kind == Verdict::kFailed) {
    state.fault = {.fault = verdict.fault, .psn = packet.psn()};
  } else if (verdict.kind == Verdict::kNoReceive) {
    state.owed = wire::rnr_syndrome(qp.attributes.min_rnr_timer);
    state.naks_left = 0;
    state.nak_sent = true;
  } else {
    state.expected = state.expected + 1;
    if (std::exchange(state.nak_sent, false) && std::exchange(state.naks_left, 0) != 0) [[unlikely]]
      time_nak(runtime, qp);
    state.open = opcode.has(wire::kLast) ? Operation::kUnknown : opcode.operation;
    if (opcode.has(wire::kLast)) state.msn++;
    // A NAK that has not left yet is out of date, but may stand in for an ACK that was asked for.
    if (state.owed || (packet.ack_request() && is_acknowledged(opcode.operation))) state.owed = wire::Syndrome::kAck;
  }
  return true;
}

// Queues part of a saved READ, from its packet number `skipped` on, if that is what the packet asks for.
bool reread(QueuePair& qp, const wire::Packet& packet, uint64_t count, uint32_t skipped) {
  ResponderState& state = qp.responder;
  SavedRequest& saved = qp.saved_at(count);
  const uint64_t offset = uint64_t{skipped} << qp.mtu_shift(), rest = saved.read.length - offset;
  if (keys::Key(packet.rkey()) != saved.read.key || packet.address() != saved.read.address + offset) return false;
  if (packet.dma_length() == rest) {
    saved.sent = saved.restart = skipped;
    state.replying = std::min(state.replying, count);
    return true;
  }
  if (packet.dma_length() == 0 || packet.dma_length() > rest || state.rereads == qp.scratch->rereads.size())
    return false;
  SavedRequest& part = (qp.reread_at(state.first_reread + state.rereads++) = {count, saved}).part;
  part.psn = packet.psn();
  part.place += skipped;
  part.packets = qp.packets_for(packet.dma_length());
  part.sent = part.restart = 0;
  part.read.address = packet.address();
  part.read.length = packet.dma_length();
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
      follow_requester(runtime, qp.scratch->reading, packet);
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

void take_duplicate(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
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
    qp.scratch->duplicate = packet.psn();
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
  qp.scratch->next_nak = runtime.now + (state.naks_left == kMostNaks ? wait : 4 * wait);
}

void report_gap(Runtime& runtime, QueuePair& qp, uint32_t ahead) {
  constexpr uint32_t kReordered = 8;
  ResponderState& state = qp.responder;
  const uint32_t before = std::exchange(qp.scratch->last_ahead, ahead);
  if (!std::exchange(state.nak_sent, true)) {
    qp.rate.has_lost_packets = true;
    qp.scratch->first_nak = runtime.now;
    state.naks_left = kMostNaks;
    send_nak(runtime, qp);
  } else if (state.naks_left > 1 && ahead + kReordered < before) {  // the peer went back, and lost it again
    state.naks_left--;
    send_nak(runtime, qp);
  }
}

// For the commonest packets: with a constant opcode the compiler drops the checks that cannot apply.
template <wire::Opcode opcode>
[[gnu::flatten, gnu::noinline]] bool take_expected_as(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  return take_expected(runtime, qp, packet, info(opcode));
}

void take_unexpected(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  if (state.fault) return runtime.drop(wire::Drop::kQpNotReady);
  const uint32_t ahead = packet.psn().since(state.expected);
  if (ahead > wire::Psn::kHalfRange) return take_duplicate(runtime, qp, packet);
  // The longest READ takes exactly half of all PSNs, so its duplicate lies on the border.
  if (ahead == wire::Psn::kHalfRange && replay(runtime, qp, packet)) return;
  if (hold_request(runtime, qp, packet)) return;
  runtime.drop(wire::Drop::kOutOfSequence, qp.link);
  report_gap(runtime, qp, ahead);
}

[[gnu::noinline]] bool take_any(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (packet.psn() == qp.responder.expected && !qp.responder.fault)
    return take_expected(runtime, qp, packet, packet.traits());
  take_unexpected(runtime, qp, packet);
  return true;
}

[[gnu::noinline]] bool take_beside_held(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  constexpr uint32_t kHeldForEachPacket = 4;  // the QP's turns take the rest
  if (!take_any(runtime, qp, packet)) return false;
  take_held_requests(runtime, qp, kHeldForEachPacket);
  return true;
}

}  // namespace

void repeat_nak(Runtime& runtime, QueuePair& qp) {
  ResponderState& state = qp.responder;
  if (runtime.now >= qp.scratch->next_nak) {
    state.naks_left--;
    send_nak(runtime, qp);
  }
  if (may_repeat_nak(qp)) qp.rate.paused_until = std::min(qp.rate.paused_until, qp.scratch->next_nak);
}

bool take_held_requests(Runtime& runtime, QueuePair& qp, uint32_t most) {
  ResponderState& state = qp.responder;
  while (state.held_requests != HeldPackets::Id::kNone) {
    const wire::Packet* packet = runtime.held_packets.advance(state.held_requests, state.expected);
    // After an RNR NAK the peer goes back anyway.
    if (state.fault || state.nak_sent || qp.state() == IBV_QPS_ERR ||
        runtime.held_packets.is_finished(state.held_requests)) {
      runtime.held_packets.close(state.held_requests);
      break;
    }
    if (packet == nullptr) break;
    if (most-- == 0) return true;
    if (!take_any(runtime, qp, *packet)) break;
    if (!state.owed && !state.fault) state.owed = wire::Syndrome::kAck;
  }
  return false;
}

bool receive_request(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  using enum wire::Opcode;
  if (qp.responder.held_requests != HeldPackets::Id::kNone) [[unlikely]]
    return take_beside_held(runtime, qp, packet);
  if (packet.psn() == qp.responder.expected && !qp.responder.fault) [[likely]] {
    if (packet.opcode() == kWriteOnly) return take_expected_as<kWriteOnly>(runtime, qp, packet);
    if (packet.opcode() == kReadRequest) return take_expected_as<kReadRequest>(runtime, qp, packet);
    if (packet.opcode() == kSendOnly) return take_expected_as<kSendOnly>(runtime, qp, packet);
    if (packet.opcode() == kFetchAdd) return take_expected_as<kFetchAdd>(runtime, qp, packet);
    if (packet.opcode() == kCompareSwap) return take_expected_as<kCompareSwap>(runtime, qp, packet);
    if (packet.opcode() == kSendOnlyImmediate) return take_expected_as<kSendOnlyImmediate>(runtime, qp, packet);
    if (packet.opcode() == kWriteOnlyImmediate) return take_expected_as<kWriteOnlyImmediate>(runtime, qp, packet);
  }
  return take_any(runtime, qp, packet);
}

bool receive_unacknowledged(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  const wire::OpcodeInfo opcode = packet.traits();
  if (opcode.has(wire::kFirst) || packet.psn() != state.expected) state.open = Operation::kUnknown;
  const bool in_sequence = fits_sequence(state, opcode);
  const Verdict verdict = in_sequence ? execute(runtime, qp, packet, opcode) : failed(Fault::kInvalidRequest);
  if (verdict.kind == Verdict::kWaiting) return false;
  if (qp.is_copying(Stream::kResponder)) qp.stream(Stream::kResponder).placed = 0;
  state.expected = packet.psn() + 1;
  state.open = verdict.kind != Verdict::kExecuted || opcode.has(wire::kLast) ? Operation::kUnknown : opcode.operation;
  if (verdict.kind == Verdict::kNoReceive) runtime.drop(wire::Drop::kNoReceive, qp.link);
  if (verdict.kind != Verdict::kFailed) return true;
  if (verdict.fault == Fault::kBadReceiveBuffer) {
    enter_error(runtime, qp, Failure::kReceiveFailed, IBV_WC_LOC_PROT_ERR);
    fail_receive(runtime, qp, IBV_WC_LOC_PROT_ERR);
  } else {
    runtime.drop(in_sequence ? wire::Drop::kRefusedMessage : wire::Drop::kOutOfSequence, qp.link);
  }
  return true;
}

}  // namespace roced::transport
