#include "daemon/transport/requester/requester.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/key_work.h"
#include "daemon/transport/requester/repairs.h"
#include "daemon/transport/requester/whole_messages.h"

namespace roced::transport {
namespace {

// With a limit of 0 a request could never start. One is let through, and the responder decides.
uint32_t responder_slots(const QueuePair& qp) { return std::max<uint32_t>(qp.attributes.max_rd_atomic, 1); }

// Returns false if it must be tried again.
[[gnu::noinline]] bool start_key_work(Runtime& runtime, QueuePair& qp, SendWork& work) {
  const keys::Outcome outcome = run_key_work(runtime, qp, work.wqe);
  if (outcome.refusal != keys::Refusal::kNone) work.status = IBV_WC_MW_BIND_ERR;
  work.made = outcome.made;
  if (!runtime.passed(outcome.ticket, qp.engine)) work.ticket = outcome.ticket;
  return !outcome.retry;
}

// Gives the work its packet numbers. Returns false if it must wait for earlier work.
bool start_transfer(Runtime& runtime, QueuePair& qp, SendWork& work) {
  RequesterState& state = qp.requester;
  const OperationInfo& operation = info(work.wqe.op);
  const uint32_t packets = qp.packets_for(work.length);
  if (state.assigned + packets - state.unacknowledged > wire::Psn::kHalfRange) return false;
  if (operation.awaits_response() && state.awaiting_responses + state.cuts >= responder_slots(qp)) return false;
  if (!operation.carries_data()) {
    note_destinations(runtime, qp.actor, work.buffers());
  } else if (!work.is_inline() && work.wqe.count > 1 && !check_sources(runtime, qp, work.buffers())) {
    // A single buffer is checked, whole, as the first packet is built.
    work.status = IBV_WC_LOC_PROT_ERR;
    return true;
  }
  work.end = state.assigned += packets;
  if (operation.awaits_response()) state.awaiting_responses++;
  return true;
}

Progress start_next(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  if (qp.state() != IBV_QPS_RTS) return Progress::kIdle;
  if (state.barrier) [[unlikely]] {
    const SendWork& last = qp.sends.at(state.started - 1);
    if (last.status != IBV_WC_SUCCESS || last.must_invalidate) return Progress::kIdle;
    if (!runtime.passed(last.ticket, qp.engine)) return Progress::kBlocked;
    state.barrier = false;
  }
  if (state.started == qp.sends.fetched() && !qp.sends.fetch()) return Progress::kIdle;
  SendWork& work = qp.sends.at(state.started);
  if ((work.wqe.flags & IBV_SEND_FENCE) != 0 && state.awaiting_responses != 0) return Progress::kIdle;

  work.first = work.end = state.assigned;
  if (!qp.is_reliable() && needs_rc(work.wqe.op)) work.status = IBV_WC_LOC_QP_OP_ERR;
  if (work.status == IBV_WC_SUCCESS) {
    if (info(work.wqe.op).flow == Flow::kKeyOnly) {
      if (waits_for_earlier_work(qp, work.wqe)) return Progress::kIdle;
      if (!start_key_work(runtime, qp, work)) return Progress::kBlocked;
    } else if (!start_transfer(runtime, qp, work)) {
      return Progress::kIdle;
    }
  }
  state.barrier = work.status != IBV_WC_SUCCESS || work.must_invalidate || work.ticket != keys::Ticket::kNone;
  state.started++;
  return Progress::kMade;
}

// Where the request for the responses from `number` on ended, when it was first sent.
uint64_t end_of_request(const QueuePair& qp, const SendWork& work, uint64_t number) {
  for (uint32_t i = 0; i < qp.requester.cuts; i++) {
    if (const uint64_t cut = qp.scratch->read_cuts.at(qp.requester.first_cut + i); cut > number)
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
  return qp.scratch->read_cuts.at(state.first_cut + state.cuts++) = end;
}

// Sends the packet with that number. A READ asks for the responses before `end`. It fails if a local key no longer
// allows it.
Copy send_packet(Runtime& runtime, QueuePair& qp, SendWork& work, FrameSink& sink, uint64_t number, uint64_t end,
                 bool pausing) {
  const OperationInfo& operation = info(work.wqe.op);
  const auto offset = static_cast<uint32_t>((number - work.first) << qp.mtu_shift());
  const bool part_of_read = !operation.carries_data() && end != work.end;
  const uint32_t rest = part_of_read ? (end - number) << qp.mtu_shift() : work.length - offset;
  const uint32_t payload = !operation.carries_data() ? 0 : std::min(rest, qp.mtu());
  const bool last = !operation.carries_data() || payload == rest;
  const wire::Opcode opcode = operation.opcodes.pick(offset == 0, last);
  const bool is_read = operation.flow == Flow::kRead;
  const bool uses_receive = info(opcode).operation == wire::Operation::kSend || info(opcode).has(wire::kImmediate);

  const wire::Headers headers{.opcode = for_service(qp.service, opcode),
                              .solicited = last && uses_receive && (work.wqe.flags & IBV_SEND_SOLICITED) != 0,
                              .ack_request = qp.is_reliable() && !is_read && (last || pausing),
                              .reading = is_read ? qp.requester.reading : uint8_t{0},
                              .destination = qp.peer(),
                              .psn = wire::Psn(number),
                              .rkey = work.wqe.key,
                              .address = work.wqe.address + offset,
                              .dma_length = operation.flow == Flow::kFlush ? work.wqe.flush.length : rest,
                              .immediate = work.wqe.immediate,
                              .flush = work.wqe.flush.kind,
                              .operand = work.wqe.atomic.swap_or_add,
                              .compare = work.wqe.atomic.compare,
                              .srq = xrc_srq_of(work.wqe)};
  const wire::Draft draft = wire::write_headers(sink.next(), qp.outer_headers, headers, payload);
  work.in_parts |= offset != 0 || part_of_read;
  return commit_part(runtime, qp, {Stream::kSources, number}, sink, draft, work, offset, payload);
}

Copy send_next(Runtime& runtime, QueuePair& qp, SendWork& work, FrameSink& sink, bool pausing) {
  RequesterState& state = qp.requester;
  const bool one_packet = info(work.wqe.op).carries_data() || work.end == state.next + 1;
  const uint8_t cuts = state.cuts;
  const uint64_t end = one_packet ? state.next + 1 : cut_read(qp, work);
  if (const Copy copy = send_packet(runtime, qp, work, sink, state.next, end, pausing); copy != Copy::kStarted) {
    state.cuts = cuts;
    return copy;
  }
  state.next = end;
  if (end == work.end) state.sending++;
  state.high = std::max(state.high, end);
  if (!qp.is_reliable() && !qp.has_pending_copies(Stream::kSources)) {
    state.unacknowledged = end;
    if (end == work.end) retire(runtime, qp);
  }
  return Copy::kStarted;
}

// A READ waits until there is room for a fair part of its response. A reservation of one packet follows a stall.
uint32_t least_room(const QueuePair& qp, const SendWork& work) {
  const uint64_t rest = work.end - qp.requester.next;
  if (info(work.wqe.op).carries_data() || rest == 1) return 1;
  return std::min<uint64_t>(
      {rest, qp.share.reserved != 0 ? qp.share.reserved : kReservation, qp.share.peer->window.packets()});
}

// For a QP that finds its peer's window full. Returns whether it may send one packet all the same; if not, it waits.
[[gnu::noinline]] bool may_overtake(Runtime& runtime, QueuePair& qp, const SendWork& work) {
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

void write_probe(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  RequesterState& state = qp.requester;
  const uint32_t mark = may_offer_selective_repeat(runtime, qp) ? wire::kSelectiveRepeatMark : 0;
  const wire::Headers headers{.opcode = for_service(qp.service, wire::Opcode::kWriteOnly),
                              .ack_request = true,
                              .destination = qp.peer(),
                              .psn = wire::Psn(state.unacknowledged).previous(),
                              .rkey = mark,
                              .address = mark,
                              .srq = xrc_srq_of(qp.sends.at(qp.sends.completed()).wqe)};
  sink.commit(wire::write_headers(sink.next(), qp.outer_headers, headers, 0).frame_bytes);
  if (mark != 0 && (state.offers == 0 || state.offer_owed)) state.offers++;
  state.offer_owed = false;
}

// Whether it arrived or not, the answer is about this connection.
void probe_by_resending(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  const uint64_t oldest = qp.requester.unacknowledged;
  SendWork& work = work_of(qp, oldest);
  if (work.status != IBV_WC_SUCCESS) return;
  send_again(runtime, qp, work, sink, oldest, work.end);
  if (work.status != IBV_WC_SUCCESS) go_back(runtime, qp);  // so that the work fails in its turn
}

// A long READ is dear to repeat, and may only be queued behind other QPs' data. So while that flows, it gets more time.
bool is_too_early_to_resend(const Runtime& runtime, const QueuePair& qp) {
  const RequesterState& state = qp.requester;
  const SendWork& work = work_of(qp, state.unacknowledged);
  const Peer& peer = *qp.share.peer;
  return !info(work.wqe.op).carries_data() && work.end - state.unacknowledged > 1 &&
         runtime.now - peer.last_progress < peer.window.longest_round_trip() &&
         state.deadline - runtime.now > ack_timeout(qp) / 2;
}

void count_probe(Runtime& runtime, QueuePair& qp) {
  runtime.count(&ProtocolCounts::probes, qp.link);
  qp.counters.probes++;
}

[[gnu::flatten]] Progress send_within_window(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  RequesterState& state = qp.requester;
  Progress progress = Progress::kIdle;
  uint64_t limit = state.next + qp.share.allowance();
  const bool small_window = qp.share.peer != nullptr && qp.share.peer->window.packets() < kSendWindow;
  while (quota != 0 && !state.rnr_waiting && !qp.is_stopped()) {
    if (state.sending == state.started) {
      const uint32_t most = std::min<uint64_t>(quota, limit - std::min(limit, state.next));
      if (const uint32_t sent = send_whole_messages(runtime, qp, sink, most); sent != 0) {
        progress = Progress::kMade;
        quota -= sent;
        if (quota == 0) break;
      }
      const Progress started = start_next(runtime, qp);
      if (started != Progress::kMade) return std::max(progress, started);
      progress = Progress::kMade;
      if (const SendWork& work = qp.sends.at(state.sending); work.first == work.end) {
        quota--;
        retire(runtime, qp);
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
    // The rest of a READ needs a slot of its own.
    if (state.cuts != 0 && state.next == state.high && state.awaiting_responses + state.cuts > responder_slots(qp) &&
        info(work.wqe.op).awaits_response()) [[unlikely]] {
      break;
    }
    if (sink.room() == 0) return std::max(progress, Progress::kBlocked);
    if (state.next + least_room(qp, work) > limit) [[unlikely]] {
      if (!may_overtake(runtime, qp, work)) break;
      limit = state.next + 1;
    }

    // Whatever stops the QP after this packet, an ACK must come to start it again. A small window needs them often.
    const bool pausing = --quota == 0 || sink.room() == 1 || in_flight + 1 == state.window.packets() ||
                         state.next + 1 == limit || (small_window && state.next % 8 == 7);
    const Copy copy = send_next(runtime, qp, work, sink, pausing);
    if (copy == Copy::kWait) break;
    progress = Progress::kMade;
    if (copy == Copy::kFailed) {
      work.status = IBV_WC_LOC_PROT_ERR;
      retire(runtime, qp);
    }
  }
  return progress;
}

}  // namespace

Progress send_requests(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  RequesterState& state = qp.requester;
  const uint64_t first = state.next, high = state.high;
  if (state.sending == qp.sends.fetched() && !qp.sends.has_more()) return Progress::kIdle;
  const Progress progress = send_within_window(runtime, qp, sink, quota);
  if (state.next > std::max(first, state.unacknowledged) && !qp.is_stopped() && qp.is_reliable()) {
    if (state.deadline == kNever) state.deadline = ack_deadline(runtime, qp);
    qp.share.peer->window.on_sent(state.next - first);
    state.probe.on_sent(probe_times(runtime, qp), first, first == high);
  }
  return progress;
}

Progress send_probe(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  const bool empty = qp.requester.probe.may_be_empty();
  if (waits_for_engine(qp) || (!empty && is_too_early_to_resend(runtime, qp))) {
    qp.requester.probe.postpone(probe_times(runtime, qp));
    return Progress::kIdle;
  }
  if (sink.room() == 0) return Progress::kBlocked;
  count_probe(runtime, qp);
  qp.requester.probe.on_probe(probe_times(runtime, qp), qp.requester.next);
  empty ? write_probe(runtime, qp, sink) : probe_by_resending(runtime, qp, sink);
  return Progress::kMade;
}

void send_offer(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  if (sink.room() == 0) return;
  count_probe(runtime, qp);
  write_probe(runtime, qp, sink);
}

uint64_t send_again(Runtime& runtime, QueuePair& qp, SendWork& work, FrameSink& sink, uint64_t number, uint64_t limit) {
  const uint64_t end =
      info(work.wqe.op).carries_data() ? number + 1 : std::min(end_of_request(qp, work, number), limit);
  const Copy copy = send_packet(runtime, qp, work, sink, number, end, true);
  if (copy == Copy::kFailed) work.status = IBV_WC_LOC_PROT_ERR;
  return copy == Copy::kWait ? number : end;
}

}  // namespace roced::transport
