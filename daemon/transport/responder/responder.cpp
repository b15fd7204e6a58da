#include "daemon/transport/responder/responder.h"

#include "daemon/transport/queues/completions.h"
#include "daemon/transport/responder/messages.h"
#include "daemon/transport/responder/out_of_sequence.h"
#include "daemon/transport/responder/saved_requests.h"
#include "daemon/transport/xrc.h"
#include "ipc/access.h"

namespace roced::transport {
namespace {

using wire::Operation;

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

bool payload_fits(const QueuePair& qp, wire::OpcodeInfo opcode, size_t bytes) {
  if (opcode.operation == Operation::kAtomicWrite) return bytes == sizeof(uint64_t);
  if (opcode.operation != Operation::kSend && opcode.operation != Operation::kWrite) return bytes == 0;
  if (!opcode.has(wire::kLast)) return bytes == qp.mtu();
  return bytes <= qp.mtu() && (bytes != 0 || opcode.has(wire::kFirst));
}

Verdict execute(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode) {
  if (!fits_sequence(qp.responder, opcode) || !qp_allows(qp, opcode.operation)) return failed(Fault::kInvalidRequest);
  if (opcode.has(wire::kXrcEth) && !select_xrc_srq(runtime, qp, packet)) return failed(Fault::kBadXrcSrq);
  if (!payload_fits(qp, opcode, packet.payload().size())) return failed(Fault::kMalformedAccess);
  if (opcode.operation == Operation::kWrite) return execute_write(runtime, qp, packet, opcode);
  if (opcode.operation == Operation::kSend) return execute_send(runtime, qp, packet, opcode);
  return execute_saved(runtime, qp, packet, opcode.operation);
}

void owe(QueuePair& qp, wire::Syndrome syndrome) {
  qp.responder.owed = syndrome;
  qp.pending |= kReplies;
}

bool take_expected(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  ResponderState& state = qp.responder;
  const wire::OpcodeInfo opcode = packet.traits();
  const Verdict verdict = execute(runtime, qp, packet, opcode);
  if (verdict.kind == Verdict::kExecuted) [[likely]] {
    state.expected = state.expected + 1;
    if (state.nak_sent) [[unlikely]] {
      state.nak_sent = false;
      if (std::exchange(state.naks_left, 0) != 0) time_nak(runtime, qp);
    }
    state.open = opcode.has(wire::kLast) ? Operation::kUnknown : opcode.operation;
    if (opcode.has(wire::kLast)) state.msn++;
    // A NAK that has not left yet is out of date, but may stand in for an ACK that was asked for.
    if (is_acknowledged(opcode.operation) && (packet.ack_request() || state.owed)) owe(qp, wire::Syndrome::kAck);
  } else if (verdict.kind == Verdict::kFailed) {
    state.fault = {.fault = verdict.fault, .psn = state.expected};
    qp.pending |= kReplies;
  } else if (verdict.kind == Verdict::kNoReceive) {
    owe(qp, wire::rnr_syndrome(qp.attributes.min_rnr_timer));
    state.naks_left = 0;
    state.nak_sent = true;
  }
  return verdict.kind != Verdict::kWaiting;
}

bool is_expected(const QueuePair& qp, const wire::Packet& packet) {
  return packet.psn() == qp.responder.expected && !qp.responder.fault;
}

[[gnu::noinline]] bool take_any(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (is_expected(qp, packet)) return take_expected(runtime, qp, packet);
  take_unexpected(runtime, qp, packet);
  return true;
}

// With a constant opcode the compiler drops the checks that cannot apply.
template <wire::Opcode opcode>
[[gnu::flatten]] bool receive_request_as(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (!is_expected(qp, packet) || qp.responder.held_requests != HeldPackets::Id::kNone) [[unlikely]]
    return receive_request(runtime, qp, packet);
  return take_expected(runtime, qp, packet.as(opcode));
}

}  // namespace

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
    if (!state.owed && !state.fault) owe(qp, wire::Syndrome::kAck);
  }
  return false;
}

[[gnu::noinline]] bool receive_request(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  constexpr uint32_t kHeldForEachPacket = 4;  // the QP's turns take the rest
  if (!take_any(runtime, qp, packet)) return false;
  if (take_held_requests(runtime, qp, kHeldForEachPacket)) qp.pending |= kEverything;
  return true;
}

PacketHandler request_handler(wire::Opcode opcode) {
  using enum wire::Opcode;
  switch (opcode) {
    case kSendMiddle: return receive_request_as<kSendMiddle>;
    case kSendOnly: return receive_request_as<kSendOnly>;
    case kSendOnlyImmediate: return receive_request_as<kSendOnlyImmediate>;
    case kWriteMiddle: return receive_request_as<kWriteMiddle>;
    case kWriteOnly: return receive_request_as<kWriteOnly>;
    case kWriteOnlyImmediate: return receive_request_as<kWriteOnlyImmediate>;
    case kReadRequest: return receive_request_as<kReadRequest>;
    case kCompareSwap: return receive_request_as<kCompareSwap>;
    case kFetchAdd: return receive_request_as<kFetchAdd>;
    default: return receive_request;
  }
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
