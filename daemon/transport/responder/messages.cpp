#include "daemon/transport/responder/messages.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/key_work.h"

namespace roced::transport {
namespace {

using keys::Action;
using wire::Operation;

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

// For a packet of a WRITE that starts or ends where a cut would tear a word. The bytes before such a cut wait for the
// next packet.
[[gnu::noinline]] Copy place_across_words(Runtime& runtime, QueuePair& qp, const CopyFor& packet, Granted to,
                                          std::span<const uint8_t> payload, bool last) {
  std::array<uint8_t, wire::kMaxPayload + memory::kWordBytes> joined;
  const size_t before = qp.responder.carried, size = before + payload.size();
  memory::copy(std::copy_n(qp.scratch->message.carried.begin(), before, joined.data()), payload.data(), payload.size());
  const size_t after = last ? 0 : to.backing.offset_in_word(to.offset + payload.size());
  to.offset -= before;
  const Copy copy = place_one(runtime, qp, packet, to, {joined.data(), size - after}, last);
  if (copy != Copy::kStarted) return copy;
  std::copy_n(&joined[size - after], after, qp.scratch->message.carried.begin());
  qp.responder.carried = after;
  return copy;
}

// The access of the WRITE that the packet belongs to. A message of one packet has nothing to remember.
keys::Access access_of(const QueuePair& qp, const wire::Packet& packet) {
  if (!packet.traits().has(wire::kFirst) || !packet.traits().has(wire::kLast)) return qp.scratch->message.write;
  return {keys::Key(packet.rkey()), packet.address(), packet.payload().size(), IBV_ACCESS_REMOTE_WRITE};
}

// Every packet is checked against the whole range of its message, and against the mapping that the first one found.
[[gnu::noinline]] Verdict place_write(Runtime& runtime, QueuePair& qp, wire::Packet packet) {
  const wire::OpcodeInfo opcode = packet.traits();
  const Fault fault = opcode.has(wire::kImmediate) ? Fault::kAccessWithImmediate : Fault::kAccess;
  const bool last = opcode.has(wire::kLast), only = last && opcode.has(wire::kFirst);
  keys::Access write = access_of(qp, packet);
  const keys::Grant grant = check_access(runtime, qp, Action::kRemoteWrite, write);
  if (!grant) return failed(fault);
  if (!only) qp.scratch->message.write.generation = grant.generation;
  const std::span payload = packet.payload();
  const CopyFor whose{Stream::kResponder, packet.psn().value(), fault};
  const Granted to{*grant.backing, grant.offset + qp.responder.received, Action::kRemoteWrite, write.key,
                   write.address};
  const bool on_words =
      qp.responder.carried == 0 && (last || to.backing.offset_in_word(to.offset + payload.size()) == 0);
  return verdict_on(on_words ? place_one(runtime, qp, whose, to, payload, last)
                             : place_across_words(runtime, qp, whose, to, payload, last),
                    fault);
}

// The same by the short way. Returns false if the long one must be taken.
bool place_write_at_hand(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, uint32_t offset) {
  const bool first = packet.traits().has(wire::kFirst), last = packet.traits().has(wire::kLast);
  if (qp.is_copying(Stream::kResponder) || (!first && qp.responder.carried != 0)) return false;
  const keys::Grant grant = runtime.keys.check(qp.actor, access_of(qp, packet));
  const AtHand target = at_hand(grant, offset, packet.payload().size());
  if (!last && reinterpret_cast<uintptr_t>(target.host) % memory::kWordBytes != 0) return false;
  if (first && !last && grant) qp.scratch->message.write.generation = grant.generation;
  return place_at_hand(target, packet.payload(), last);
}

}  // namespace

Verdict execute_send(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  ResponderState& state = qp.responder;
  if (opcode.has(wire::kFirst)) {
    if (const Verdict found = find_receive(qp); found.kind != Verdict::kExecuted) return found;
    state.received = 0;
    if (qp.receive().is_refused()) [[unlikely]]
      return failed(qp.receive().refusal == IBV_WC_LOC_LEN_ERR ? Fault::kReceiveTooSmall : Fault::kBadReceiveBuffer);
    if (!opcode.has(wire::kLast)) note_destinations(runtime, qp.receive().buffers);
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

Verdict execute_write(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  ResponderState& state = qp.responder;
  const bool first = opcode.has(wire::kFirst), last = opcode.has(wire::kLast), immediate = opcode.has(wire::kImmediate);
  const uint64_t length = first ? packet.dma_length() : qp.scratch->message.write.length;
  if (first) state.received = state.carried = 0;
  if (first && !last)
    qp.scratch->message.write = {keys::Key(packet.rkey()), packet.address(), length, IBV_ACCESS_REMOTE_WRITE};
  const uint32_t offset = state.received, total = offset + packet.payload().size();
  if (last ? total != length : total >= length || length > ipc::kMaxMessage) return failed(Fault::kMalformedAccess);
  if (const Verdict found = immediate ? find_receive(qp) : kExecuted; found.kind != Verdict::kExecuted) return found;
  if (length != 0 && !place_write_at_hand(runtime, qp, packet, offset)) [[unlikely]] {  // C9-88
    if (const Verdict placed = place_write(runtime, qp, packet); placed.kind != Verdict::kExecuted) return placed;
  }
  if (!last || immediate) state.received = total;
  if (immediate) finish_receive(runtime, qp, packet, IBV_WC_RECV_RDMA_WITH_IMM, keys::Ticket::kNone);
  return kExecuted;
}

}  // namespace roced::transport
