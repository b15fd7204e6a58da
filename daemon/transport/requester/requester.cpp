// One path serves every request: fetch it, start it, send its packets. Its steps take the operation and the service as
// arguments, and the commonest get a copy of the path with constants for those, which the compiler cuts down.
#include "daemon/transport/requester/requester.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/key_work.h"
#include "daemon/transport/requester/marks.h"

namespace roced::transport {
namespace {

using ipc::Op;
using wire::Service;

enum class Step : uint8_t {
  kDone,
  kChanged,  // done, but the QP may now have to stop
  kWaiting,  // for a packet, a copy, a timer or a request
  kBlocked,  // for room to send, or for another worker
};

struct Turn {
  // Packets before `clear_until` need no other test of the windows, the quota or the sink's buffers.
  void look_ahead(const RequesterState& state) {
    clear_until = std::min({state.unacknowledged + state.window.packets(), peer_limit,
                            state.next + std::min(quota, sink.supplied - sink.filled)});
  }
  bool is_clear(const QueuePair& qp) const { return qp.requester.next < clear_until && sink.bytes < sink.most_bytes; }

  Runtime& runtime;
  FrameSink& sink;
  uint32_t quota;
  uint64_t peer_limit;  // the packet that would overfill the peer's window
  uint64_t clear_until = 0;
};

// One packet of a request.
struct Part {
  const uint64_t& number;  // not copied, to spare a register
  uint32_t offset;
  uint32_t rest;  // of the message, or of what a READ asks for here
  bool ack_request;
};

// With a limit of 0 a request could never start. One is let through, and the responder decides.
uint32_t responder_slots(const QueuePair& qp) { return std::max<uint32_t>(qp.attributes.max_rd_atomic, 1); }

// For work that has failed, or is on keys alone.
[[gnu::noinline]] Step start_without_packets(Turn& turn, QueuePair& qp, SendWork& work) {
  work.first = work.end = qp.requester.assigned;
  if (work.status == IBV_WC_SUCCESS) {
    if (waits_for_earlier_work(qp, work.wqe)) return Step::kWaiting;
    const keys::Outcome outcome = run_key_work(turn.runtime, qp, work.wqe);
    if (outcome.retry) return Step::kBlocked;
    if (outcome.refusal != keys::Refusal::kNone) work.status = IBV_WC_MW_BIND_ERR;
    work.made = outcome.made;
    if (!turn.runtime.passed(outcome.ticket, qp.engine)) work.ticket = outcome.ticket;
  }
  qp.requester.barrier = work.status != IBV_WC_SUCCESS || work.ticket != keys::Ticket::kNone;
  qp.requester.started++;
  if (work.status == IBV_WC_SUCCESS) qp.requester.sending++;
  turn.quota--;
  retire(turn.runtime, qp);
  return Step::kChanged;
}

// One that has not failed has lost its mark, and starts on the next try.
Step start_marked(Turn& turn, QueuePair& qp, SendWork& work) {
  return work.status != IBV_WC_SUCCESS ? start_without_packets(turn, qp, work) : Step::kChanged;
}

// With kDone the work has its packet numbers.
[[gnu::always_inline]] inline Step start(Turn& turn, QueuePair& qp, SendWork& work, Op op, Service service) {
  RequesterState& state = qp.requester;
  const OperationInfo& operation = info(op);
  if ((work.wqe.flags & (IBV_SEND_FENCE | ipc::kMarkBits)) != 0) {
    if ((work.wqe.flags & IBV_SEND_FENCE) != 0 && state.awaiting_responses != 0) return Step::kWaiting;
    if (is_marked(work)) [[unlikely]]
      return obey_mark(qp, work) ? start_marked(turn, qp, work) : Step::kWaiting;
  }
  if (service == Service::kUc && needs_rc(op)) work.status = IBV_WC_LOC_QP_OP_ERR;
  if (work.status != IBV_WC_SUCCESS || operation.flow == Flow::kKeyOnly) return start_without_packets(turn, qp, work);

  uint32_t packets = 1;
  if (work.length > qp.mtu()) [[unlikely]] {
    packets = qp.packets_for(work.length);
    if (state.assigned + packets - state.unacknowledged > wire::Psn::kHalfRange) return Step::kWaiting;
  }
  if (operation.awaits_response() && state.awaiting_responses + state.cuts >= responder_slots(qp))
    return Step::kWaiting;
  if (!operation.carries_data()) {
    note_destinations(turn.runtime, work.buffers());
  } else if (work.wqe.count > 1 && !work.is_inline() && !check_sources(turn.runtime, qp, work.buffers())) {
    // A single buffer is checked, whole, as the first packet is built.
    work.status = IBV_WC_LOC_PROT_ERR;
    return start_without_packets(turn, qp, work);
  }
  work.first = state.assigned;
  work.end = state.assigned += packets;
  if (operation.awaits_response()) {
    work.awaits_response = true;
    state.awaiting_responses++;
  }
  if (op == Op::kReadInvalidate) state.barrier = true;
  state.started++;
  return Step::kDone;
}

// Where the request for the responses from `number` on ended, when it was first sent.
uint64_t end_of_request(const QueuePair& qp, const SendWork& work, uint64_t number) {
  for (uint32_t i = 0; i < qp.requester.cuts; i++) {
    if (const uint64_t cut = qp.scratch->recovery.read_cuts.at(qp.requester.first_cut + i); cut > number)
      return std::min(cut, work.end);
  }
  return work.end;
}

// Chooses where the next request of a READ ends. Parts are as large as they must be for the responder's slots to fill
// the window.
[[gnu::noinline]] uint64_t cut_read(QueuePair& qp, const SendWork& work) {
  RequesterState& state = qp.requester;
  if (state.next < state.high) return end_of_request(qp, work, state.next);
  const uint32_t window = std::min(state.window.packets(), qp.share.peer->window.packets());
  const uint32_t packets = std::max(window / std::min(responder_slots(qp), 4U), std::min(window, kReservation));
  const uint64_t end = state.next + packets;
  if (end + packets / 4 >= work.end) return work.end;
  return qp.scratch->recovery.read_cuts.at(state.first_cut + state.cuts++) = end;
}

// `opcode` is RC's. It fails if a local key no longer allows the packet.
[[gnu::always_inline]] inline Copy send_packet(Runtime& runtime, QueuePair& qp, FrameSink& sink, SendWork& work,
                                               wire::Opcode opcode, Service service, const Part& part) {
  using enum wire::Operation;
  const wire::OpcodeInfo traits = info(opcode);
  const bool carries_data = traits.operation == kSend || traits.operation == kWrite || traits.operation == kAtomicWrite;
  const bool uses_receive = traits.has(wire::kLast) && (traits.operation == kSend || traits.has(wire::kImmediate));
  const uint32_t payload = !carries_data ? 0 : traits.has(wire::kLast) ? part.rest : qp.mtu();
  const ipc::SendWqe& wqe = work.wqe;
  if (service == Service::kXrc) opcode = for_service(service, opcode);
  const wire::Draft draft = wire::begin_headers(sink.next(), qp.outer_headers, opcode, payload);
  wire::finish_headers(draft,
                       {.opcode = opcode,
                        .solicited = uses_receive && (wqe.flags & IBV_SEND_SOLICITED) != 0,
                        .ack_request = service != Service::kUc && traits.operation != kRead && part.ack_request,
                        .reading = traits.operation == kRead ? qp.requester.reading : uint8_t{0},
                        .destination = qp.peer(),
                        .psn = wire::Psn(part.number),
                        .rkey = wqe.key,
                        .address = wqe.address + part.offset,
                        .dma_length = traits.operation == kFlush ? wqe.flush.length : part.rest,
                        .immediate = wqe.immediate,
                        .flush = wqe.flush.kind,
                        .operand = wqe.atomic.swap_or_add,
                        .compare = wqe.atomic.compare,
                        .srq = xrc_srq_of(wqe),
                        .prefix = service},
                       payload);
  if (commit_part_at_hand(runtime, qp, sink, draft, work, part.offset, payload)) [[likely]]
    return Copy::kStarted;
  return gather_work(runtime, qp, {Stream::kSources, part.number}, sink, wire::Draft(draft), work, part.offset,
                     payload);
}

// Sends the packet with that number, of any work. A READ asks for the responses before `end`.
[[gnu::noinline]] Copy send_numbered(Runtime& runtime, QueuePair& qp, FrameSink& sink, SendWork& work, uint64_t number,
                                     uint64_t end, bool pausing) {
  const OperationInfo& operation = info(work.wqe.op);
  const auto offset = static_cast<uint32_t>((number - work.first) << qp.mtu_shift());
  const bool part_of_read = !operation.carries_data() && end != work.end;
  const uint32_t rest = part_of_read ? (end - number) << qp.mtu_shift() : work.length - offset;
  const bool last = !operation.carries_data() || end == work.end;
  work.in_parts |= offset != 0 || part_of_read;
  return send_packet(runtime, qp, sink, work, operation.opcodes.pick(offset == 0, last), qp.service,
                     {number, offset, rest, last || pausing});
}

[[gnu::noinline]] Step fail_source(Turn& turn, QueuePair& qp, SendWork& work) {
  work.status = IBV_WC_LOC_PROT_ERR;
  turn.quota--;
  retire(turn.runtime, qp);
  return Step::kChanged;
}

// After a try at sending the packet numbers before `end`.
[[gnu::always_inline]] inline Step move_on(Turn& turn, QueuePair& qp, SendWork& work, Service service, Copy copy,
                                           uint64_t end, bool last) {
  if (copy != Copy::kStarted) [[unlikely]]
    return copy == Copy::kWait ? Step::kWaiting : fail_source(turn, qp, work);
  RequesterState& state = qp.requester;
  turn.quota--;
  state.next = end;
  state.high = std::max(state.high, end);
  if (last) state.sending++;
  if (service == Service::kUc && !qp.has_pending_copies(Stream::kSources)) {
    state.unacknowledged = end;
    if (last) retire(turn.runtime, qp);
  }
  return Step::kDone;
}

// A READ waits until there is room for a fair part of its response. A reservation of one packet follows a stall.
uint32_t least_room(const QueuePair& qp, const SendWork& work) {
  const uint64_t rest = work.end - qp.requester.next;
  if (info(work.wqe.op).carries_data() || rest == 1) return 1;
  return std::min<uint64_t>(
      {rest, qp.share.reserved != 0 ? qp.share.reserved : kReservation, qp.share.peer->window.packets()});
}

// For a QP that finds its peer's window full. Returns whether it may send one packet all the same; if not, it waits.
bool may_overtake(Runtime& runtime, QueuePair& qp, const SendWork& work) {
  constexpr uint8_t kMostOvertakers = 4;
  RequesterState& state = qp.requester;
  if (state.next != state.unacknowledged && qp.share.is_forgotten()) return false;
  if (state.next == state.unacknowledged) {
    if (state.retries_used == 0) qp.share.revive();
    // A retry keeps the ACK timeout running, so a dead peer is found in the usual time. And a lone small request need
    // not wait behind every bulk transfer.
    const bool small = work.end == work.first + 1 && qp.share.peer->overtakers < kMostOvertakers;
    if (state.retries_used != 0 || (small && ++qp.share.peer->overtakers != 0)) return true;
    state.deadline = kNever;
  }
  runtime.peers.wait(runtime.now, qp, state.next < state.high);
  return false;
}

// With kDone the work's next packet may go.
[[gnu::noinline]] Step find_room(Turn& turn, QueuePair& qp, const SendWork& work) {
  const RequesterState& state = qp.requester;
  if (state.next - state.unacknowledged >= state.window.packets()) return Step::kWaiting;
  // The rest of a READ needs a slot of its own.
  if (state.cuts != 0 && state.next == state.high && state.awaiting_responses + state.cuts > responder_slots(qp) &&
      info(work.wqe.op).awaits_response()) {
    return Step::kWaiting;
  }
  if (turn.quota == 0 || !turn.sink.has_room()) return Step::kBlocked;
  if (state.next + least_room(qp, work) > turn.peer_limit) {
    if (!may_overtake(turn.runtime, qp, work)) return Step::kWaiting;
    turn.peer_limit = state.next + 1;
  }
  turn.look_ahead(state);
  return Step::kDone;
}

[[gnu::noinline]] Step send_long_read(Turn& turn, QueuePair& qp, SendWork& work) {
  RequesterState& state = qp.requester;
  Step step = Step::kDone;
  while (step == Step::kDone && state.next != work.end && (step = find_room(turn, qp, work)) == Step::kDone) {
    const uint8_t cuts = state.cuts;
    const uint64_t end = work.end == state.next + 1 ? work.end : cut_read(qp, work);
    const Copy copy = send_numbered(turn.runtime, qp, turn.sink, work, state.next, end, false);
    if (copy != Copy::kStarted) state.cuts = cuts;
    step = move_on(turn, qp, work, qp.service, copy, end, end == work.end);
  }
  return step;
}

[[gnu::noinline]] Step send_long_message(Turn& turn, QueuePair& qp, SendWork& work) {
  using enum wire::Opcode;
  FrameSink& sink = turn.sink;
  const bool small_window = qp.share.peer != nullptr && qp.share.peer->window.packets() < kSendWindow;
  const wire::Opcode middle = for_service(qp.service, info(work.wqe.op).opcodes.middle);
  for (;;) {
    if (const Step step = turn.is_clear(qp) ? Step::kDone : find_room(turn, qp, work); step != Step::kDone) return step;
    const uint64_t number = qp.requester.next, end = number + 1;
    // Whatever stops the QP after this packet, an ACK must come to start it again. A small window needs them often.
    const bool pausing =
        end == turn.clear_until || sink.bytes + qp.mtu() >= sink.most_bytes || (small_window && end % 8 == 0);
    const bool last = end == work.end, inside = !last && number != work.first;
    const Part part{number, static_cast<uint32_t>((number - work.first) << qp.mtu_shift()), 0, pausing};
    const Copy copy =
        inside && middle == kWriteMiddle  ? send_packet(turn.runtime, qp, sink, work, kWriteMiddle, Service::kRc, part)
        : inside && middle == kSendMiddle ? send_packet(turn.runtime, qp, sink, work, kSendMiddle, Service::kRc, part)
                                          : send_numbered(turn.runtime, qp, sink, work, number, end, pausing);
    // That a copy must wait is known only now.
    if (copy == Copy::kWait && number != work.first && qp.is_reliable()) [[unlikely]]
      request_ack_for(qp, number - 1);
    if (const Step step = move_on(turn, qp, work, qp.service, copy, end, last); last || step != Step::kDone)
      return step;
  }
}

// With kDone all that was left of the work has been sent.
[[gnu::always_inline]] inline Step send_work(Turn& turn, QueuePair& qp, SendWork& work, Op op, Service service) {
  if (work.length > qp.mtu()) [[unlikely]]
    return info(op).carries_data() ? send_long_message(turn, qp, work) : send_long_read(turn, qp, work);
  if (const Step step = turn.is_clear(qp) ? Step::kDone : find_room(turn, qp, work); step != Step::kDone) return step;
  const Copy copy = send_packet(turn.runtime, qp, turn.sink, work, info(op).opcodes.only, service,
                                {work.first, 0, work.length, true});
  return move_on(turn, qp, work, service, copy, work.end, true);
}

// For the work that is next to send, however far it has got.
[[gnu::noinline]] Step serve_any(Turn& turn, QueuePair& qp, SendWork& work) {
  RequesterState& state = qp.requester;
  if (state.sending == state.started) {
    if (const Step step = start(turn, qp, work, work.wqe.op, qp.service); step != Step::kDone) return step;
  } else if (work.status != IBV_WC_SUCCESS) {
    return Step::kWaiting;
  } else if (state.next >= work.end) {
    state.sending++;
    return Step::kChanged;
  }
  const Step step = send_work(turn, qp, work, work.wqe.op, qp.service);
  return step == Step::kDone ? Step::kChanged : step;
}

[[gnu::always_inline]] inline Step serve_on_rc(Turn& turn, QueuePair& qp, SendWork& work, Op op) {
  qp.sends().end_fetch(work, op);
  const Step step = start(turn, qp, work, op, Service::kRc);
  return step == Step::kDone ? send_work(turn, qp, work, op, Service::kRc) : step;
}

[[gnu::noinline]] Step serve_other(Turn& turn, QueuePair& qp, SendWork& work) {
  qp.sends().end_fetch(work, work.wqe.op);
  return serve_any(turn, qp, work);
}

[[gnu::always_inline]] inline Step fetch_and_serve(Turn& turn, QueuePair& qp) {
  SendWork& work = qp.sends().begin_fetch();
  switch (qp.service == Service::kRc ? work.wqe.op : Op::kCount) {
    case Op::kSend: return serve_on_rc(turn, qp, work, Op::kSend);
    case Op::kSendImmediate: return serve_on_rc(turn, qp, work, Op::kSendImmediate);
    case Op::kWrite: return serve_on_rc(turn, qp, work, Op::kWrite);
    case Op::kWriteImmediate: return serve_on_rc(turn, qp, work, Op::kWriteImmediate);
    case Op::kRead: return serve_on_rc(turn, qp, work, Op::kRead);
    case Op::kCompareSwap: return serve_on_rc(turn, qp, work, Op::kCompareSwap);
    case Op::kFetchAdd: return serve_on_rc(turn, qp, work, Op::kFetchAdd);
    default: return serve_other(turn, qp, work);
  }
}

// With kDone, work may start again.
[[gnu::noinline]] Step lift_barrier(const Turn& turn, QueuePair& qp) {
  const SendWork& last = qp.sends().at(qp.requester.started - 1);
  if (last.status != IBV_WC_SUCCESS || last.must_invalidate) return Step::kWaiting;
  if (!turn.runtime.passed(last.ticket, qp.engine)) return Step::kBlocked;
  qp.requester.barrier = false;
  return Step::kDone;
}

// Goes on for as long as nothing changes.
[[gnu::always_inline]] inline Step serve_requests(Turn& turn, QueuePair& qp) {
  const RequesterState& state = qp.requester;
  if (state.rnr_waiting || qp.is_stopped()) return Step::kWaiting;
  if (turn.quota == 0) return Step::kBlocked;
  turn.look_ahead(state);
  if (state.sending == state.started) {
    if (qp.state() != IBV_QPS_RTS) return Step::kWaiting;
    if (const Step step = state.barrier ? lift_barrier(turn, qp) : Step::kDone; step != Step::kDone) return step;
  }
  if (state.sending != qp.sends().fetched()) return serve_any(turn, qp, qp.sends().at(state.sending));
  while (turn.quota != 0 && qp.sends().has_more()) {
    if (const Step step = fetch_and_serve(turn, qp); step != Step::kDone) return step;
  }
  return Step::kWaiting;
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Progress send_requests(Runtime& runtime, QueuePair& qp, FrameSink& sink,
                                                       uint32_t quota) {
  RequesterState& state = qp.requester;
  const uint64_t first = state.next, high = state.high;
  const uint32_t started = state.started;
  Turn turn{runtime, sink, quota, first + qp.share.allowance()};
  Step step = Step::kChanged;
  while (step == Step::kChanged) step = serve_requests(turn, qp);
  if (state.next > std::max(first, state.unacknowledged) && !qp.is_stopped() && qp.is_reliable()) {
    if (state.deadline == kNever) state.deadline = ack_deadline(runtime, qp);
    qp.share.peer->window.on_sent(state.next - first);
    state.probe.on_sent(probe_times(runtime, qp), first, first == high);
  }
  if (step == Step::kBlocked) qp.pending |= kRequests;
  if (turn.quota != quota || state.started != started) return Progress::kMade;
  return step == Step::kBlocked ? Progress::kBlocked : Progress::kIdle;
}

uint64_t send_again(Runtime& runtime, QueuePair& qp, SendWork& work, FrameSink& sink, uint64_t number, uint64_t limit) {
  const uint64_t end =
      info(work.wqe.op).carries_data() ? number + 1 : std::min(end_of_request(qp, work, number), limit);
  const Copy copy = send_numbered(runtime, qp, sink, work, number, end, true);
  if (copy == Copy::kFailed) work.status = IBV_WC_LOC_PROT_ERR;
  return copy == Copy::kWait ? number : end;
}

}  // namespace roced::transport
