#include "daemon/transport/requester/requester.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/key_work.h"

namespace roced::transport {
namespace {

// Returns false if it must be tried again. A local invalidate does nothing yet: it runs as it completes, when no
// earlier request can need the key for a retransmission.
bool start_key_work(Context& context, QueuePair& qp, SendWork& work) {
  if (work.wqe.op == ipc::Op::kInvalidate) return true;
  const keys::Outcome outcome =
      work.wqe.op == ipc::Op::kBind ? run_bind(context, qp, work.wqe) : run_fast_register(context, qp, work.wqe);
  if (outcome.refusal != keys::Refusal::kNone) work.status = IBV_WC_MW_BIND_ERR;
  if (!context.passed(outcome.ticket)) work.ticket = outcome.ticket;
  return !outcome.retry;
}

// Gives the work its packet numbers. Returns false if it must wait for earlier work.
bool start_transfer(Context& context, QueuePair& qp, SendWork& work) {
  RequesterState& state = qp.requester;
  const OperationInfo& operation = info(work.wqe.op);
  const uint32_t packets = qp.packets_for(work.length);
  if (state.assigned + packets - state.unacknowledged > wire::Psn::kHalfRange) return false;
  // With a limit of 0 the request could never start. One is let through, and the responder decides.
  if (operation.awaits_response() && state.awaiting_responses >= std::max<uint32_t>(qp.attributes.max_rd_atomic, 1)) {
    return false;
  }
  if (!operation.carries_data()) {
    note_destinations(context, qp.actor, work.buffers());
  } else if (!work.is_inline() && work.wqe.count > 1 && !check_sources(context, qp, work.buffers())) {
    // A single buffer is checked, whole, as the first packet is built.
    work.status = IBV_WC_LOC_PROT_ERR;
    return true;
  }
  work.end = state.assigned += packets;
  if (operation.awaits_response()) state.awaiting_responses++;
  return true;
}

Progress start_next(Context& context, QueuePair& qp) {
  RequesterState& state = qp.requester;
  if (qp.state() != IBV_QPS_RTS || state.barrier) return Progress::kIdle;
  if (state.started == qp.sends.fetched() && !qp.sends.fetch()) return Progress::kIdle;
  SendWork& work = qp.sends.at(state.started);
  if ((work.wqe.flags & IBV_SEND_FENCE) != 0 && state.awaiting_responses != 0) return Progress::kIdle;

  work.first = work.end = state.assigned;
  if (!qp.is_reliable() && needs_rc(work.wqe.op)) work.status = IBV_WC_LOC_QP_OP_ERR;
  if (work.status == IBV_WC_SUCCESS) {
    if (info(work.wqe.op).flow == Flow::kKeyOnly) {
      if (!start_key_work(context, qp, work)) return Progress::kBlocked;
    } else if (!start_transfer(context, qp, work)) {
      return Progress::kIdle;
    }
  }
  state.barrier = work.status != IBV_WC_SUCCESS || work.must_invalidate || work.ticket != keys::Ticket::kNone;
  state.started++;
  return Progress::kMade;
}

// Sends the packet numbered `next`. Returns false if a local key no longer allows it.
bool send_packet(Context& context, QueuePair& qp, SendWork& work, FrameSink& sink, bool pausing) {
  RequesterState& state = qp.requester;
  const OperationInfo& operation = info(work.wqe.op);
  const auto offset = static_cast<uint32_t>((state.next - work.first) << qp.mtu_shift());
  const uint32_t rest = work.length - offset;
  const uint32_t payload = !operation.carries_data() ? 0 : std::min(rest, qp.mtu());
  const bool last = !operation.carries_data() || payload == rest;
  const wire::Opcode opcode = operation.opcodes.pick(offset == 0, last);
  const bool reliable = qp.is_reliable();
  const bool uses_receive = info(opcode).operation == wire::Operation::kSend || info(opcode).has(wire::kImmediate);

  const wire::Headers headers{.opcode = for_service(qp.service, opcode),
                              .solicited = last && uses_receive && (work.wqe.flags & IBV_SEND_SOLICITED) != 0,
                              .ack_request = reliable && (last || pausing),
                              .destination = qp.peer(),
                              .psn = wire::Psn(state.next),
                              .rkey = work.wqe.key,
                              .address = work.wqe.address + offset,
                              .dma_length = operation.flow == Flow::kFlush ? work.wqe.flush.length : rest,
                              .immediate = work.wqe.immediate,
                              .flush = work.wqe.flush.kind,
                              .operand = work.wqe.atomic.swap_or_add,
                              .compare = work.wqe.atomic.compare,
                              .srq = xrc_srq_of(work.wqe)};
  const wire::Draft draft = wire::write_headers(sink.next(), qp.outer_headers, headers, payload);
  if (!commit_part(context, qp, work, offset, payload, sink, draft)) return false;

  work.resumed |= offset != 0;
  state.next = last ? work.end : state.next + 1;
  if (last) state.sending++;
  state.high = std::max(state.high, state.next);
  if (!reliable) {
    state.unacknowledged = state.next;
    if (last) retire(context, qp);
  }
  return true;
}

[[gnu::flatten]] Progress send_within_window(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  RequesterState& state = qp.requester;
  Progress progress = Progress::kIdle;
  while (quota != 0 && !state.rnr_waiting && !qp.is_stopped()) {
    if (state.sending == state.started) {
      const Progress started = start_next(context, qp);
      if (started != Progress::kMade) return std::max(progress, started);
      progress = Progress::kMade;
      if (const SendWork& work = qp.sends.at(state.sending); work.first == work.end) {
        quota--;
        retire(context, qp);
        continue;
      }
    }
    SendWork& work = qp.sends.at(state.sending);
    if (work.status != IBV_WC_SUCCESS) break;
    if (state.next >= work.end) {
      state.sending++;
      continue;
    }
    const uint64_t in_flight = state.next - state.unacknowledged;
    if (in_flight >= state.window.packets()) break;
    if (sink.room() == 0) return std::max(progress, Progress::kBlocked);

    // Whatever stops the QP after this packet, an ACK must come to start it again.
    const bool pausing = --quota == 0 || sink.room() == 1 || in_flight + 1 == state.window.packets();
    progress = Progress::kMade;
    if (!send_packet(context, qp, work, sink, pausing)) {
      work.status = IBV_WC_LOC_PROT_ERR;
      retire(context, qp);
    }
  }
  return progress;
}

}  // namespace

Progress send_requests(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  RequesterState& state = qp.requester;
  const uint64_t first = state.next, high = state.high;
  if (state.sending == qp.sends.fetched() && !qp.sends.has_more()) return Progress::kIdle;
  const Progress progress = send_within_window(context, qp, sink, quota);
  if (state.next > std::max(first, state.unacknowledged) && qp.attributes.timeout != 0 && !qp.is_stopped()) {
    if (state.deadline == kNever) state.deadline = ack_deadline(context, qp);
    state.probe.on_sent(context.now, first, first == high, ack_timeout(qp));
  }
  return progress;
}

Progress send_probe(Context& context, QueuePair& qp, FrameSink& sink) {
  if (sink.room() == 0) return Progress::kBlocked;
  const wire::Headers headers{.opcode = for_service(qp.service, wire::Opcode::kWriteOnly),
                              .ack_request = true,
                              .destination = qp.peer(),
                              .psn = wire::Psn(qp.requester.unacknowledged).previous(),
                              .srq = xrc_srq_of(qp.sends.at(qp.sends.completed()).wqe)};
  sink.commit(wire::write_headers(sink.next(), qp.outer_headers, headers, 0).frame_bytes);
  qp.requester.probe.on_probe(context.now, qp.requester.next);
  context.counters.probes++;
  qp.counters.probes++;
  return Progress::kMade;
}

}  // namespace roced::transport
