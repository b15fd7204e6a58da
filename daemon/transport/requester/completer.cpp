#include "daemon/transport/requester/completer.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/key_work.h"
#include "daemon/transport/requester/repairs.h"

namespace roced::transport {
namespace {

using wire::Syndrome;

constexpr uint8_t kRetryForEver = 7;
// A peer that has ignored this many offers of selective repeat is not Roced.
constexpr uint8_t kMostOffers = 4;
// Held packets that one arriving packet may release. The QP's turns take the rest.
constexpr uint32_t kHeldForEachPacket = 4;
constexpr uint8_t kMostReadingsWhileHeld = 8;

// The work that the oldest unacknowledged packet belongs to. There must be one.
SendWork& oldest_in_flight(const QueuePair& qp) { return work_of(qp, qp.requester.unacknowledged); }

void fail_oldest(QueuePair& qp, ibv_wc_status status) {
  SendWork& work = oldest_in_flight(qp);
  if (work.status == IBV_WC_SUCCESS) work.status = status;
}

// Tells the windows and timers of the packets that have been acknowledged. It is due before anything else uses those.
void count_progress(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  if (state.uncounted == 0) return;
  const uint64_t count = std::exchange(state.uncounted, 0), unacknowledged = state.unacknowledged;
  if (qp.is_stopped()) return;
  qp.share.revive();
  Peer& peer = *qp.share.peer;
  peer.last_progress = runtime.now;
  peer.stalls = 0;
  state.window.on_acknowledged(count);
  state.held_by_peer -= std::min<uint64_t>(state.held_by_peer, count);
  for (; state.cuts != 0 && qp.scratch->recovery.read_cuts.at(state.first_cut) <= unacknowledged; state.cuts--)
    state.first_cut++;
  state.next = std::max(state.next, unacknowledged);
  state.recovering = state.rnr_waiting = false;
  state.retries_used = state.rnr_retries_used = 0;
  state.deadline = unacknowledged < state.next ? ack_deadline(runtime, qp) : kNever;
  time_round_trip(runtime, qp, unacknowledged);
  state.probe.on_progress(probe_times(runtime, qp), unacknowledged, unacknowledged < state.next);
  if (unacknowledged == state.next) state.has_request_holes = false;
}

void advance(RequesterState& state, uint64_t unacknowledged) {
  state.uncounted += unacknowledged - state.unacknowledged;
  state.unacknowledged = unacknowledged;
}

// Takes a response as acknowledging every packet below `end`. Returns false if that reaches beyond a request
// whose own response is missing: an implicit NAK.
bool acknowledge(Runtime& runtime, QueuePair& qp, uint64_t end) {
  RequesterState& state = qp.requester;
  if (end == state.unacknowledged) return true;
  uint64_t limit = end;
  if (state.awaiting_responses != 0) {
    for (uint32_t index = qp.sends().completed(); index != state.started; index++) {
      const SendWork& work = qp.sends().at(index);
      if (work.first >= end) break;
      if (work.end > state.unacknowledged && info(work.wqe.op).awaits_response()) {
        limit = std::max(work.first, state.unacknowledged);
        break;
      }
    }
  }
  advance(state, limit);
  count_progress(runtime, qp);
  return limit == end;
}

void owe_offer(const Runtime& runtime, QueuePair& qp) {
  qp.pending |= kEverything;
  RequesterState& state = qp.requester;
  state.offer_owed = !state.peer_is_selective && state.offers < kMostOffers &&
                     may_offer_selective_repeat(runtime, qp) && state.probe.may_be_empty();
}

[[gnu::noinline]] void resend(Runtime& runtime, QueuePair& qp) {
  runtime.count(&ProtocolCounts::recoveries, qp.link);
  qp.counters.recoveries++;
  RequesterState& state = qp.requester;
  state.window.on_go_back(state.peer_is_selective);
  qp.share.peer->window.on_lost(runtime.now, 1);
  owe_offer(runtime, qp);
  go_back(runtime, qp);
}

// A loss that a probe has found costs no retry, and the ACK timeout runs on as if there had been no probe.
void resend_after_probe(Runtime& runtime, QueuePair& qp) {
  const Time deadline = qp.requester.deadline;
  resend(runtime, qp);
  qp.requester.deadline = deadline;
}

[[gnu::noinline]] void spend_retry(Runtime& runtime, QueuePair& qp) {
  if (qp.requester.retries_used++ >= qp.attributes.retry_cnt) return fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
  resend(runtime, qp);
}

[[gnu::noinline]] void wait_for_receiver(Runtime& runtime, QueuePair& qp, Syndrome syndrome) {
  RequesterState& state = qp.requester;
  if (state.rnr_waiting) return;
  if (qp.attributes.rnr_retry != kRetryForEver && state.rnr_retries_used++ >= qp.attributes.rnr_retry) {
    return fail_oldest(qp, IBV_WC_RNR_RETRY_EXC_ERR);
  }
  go_back(runtime, qp);
  state.retries_used = 0;  // the peer is alive, so earlier losses no longer count against it
  state.rnr_waiting = true;
  qp.counters.rnr_waits++;
  state.deadline = runtime.now + wire::rnr_wait(syndrome);
}

void take_acknowledge(Runtime& runtime, QueuePair& qp, Syndrome syndrome, uint64_t number) {
  const bool ack = wire::is_ack(syndrome);
  if (!ack && !wire::is_rnr(syndrome) &&
      (syndrome < Syndrome::kSequenceError || syndrome > Syndrome::kRemoteOperation)) {
    return runtime.drop(wire::Drop::kStrayResponse);
  }
  const bool probed = qp.requester.probe.awaits_answer();
  if (!acknowledge(runtime, qp, ack ? number + 1 : number) || syndrome == Syndrome::kSequenceError) {
    if (ack && hold_response(runtime, qp, number, nullptr)) return;
    return probed ? resend_after_probe(runtime, qp) : recover(runtime, qp);
  }
  if (ack) qp.requester.probe.on_ack(number + 1);
  if (wire::is_rnr(syndrome)) return wait_for_receiver(runtime, qp, syndrome);
  if (syndrome == Syndrome::kInvalidRequest) return fail_oldest(qp, IBV_WC_REM_INV_REQ_ERR);
  if (syndrome == Syndrome::kRemoteAccess) return fail_oldest(qp, IBV_WC_REM_ACCESS_ERR);
  if (syndrome == Syndrome::kRemoteOperation) return fail_oldest(qp, IBV_WC_REM_OP_ERR);
}

Copy refuse_response(SendWork& work, ibv_wc_status status) {
  work.status = status;
  return Copy::kFailed;
}

[[gnu::noinline]] Copy place_result_in_parts(Runtime& runtime, QueuePair& qp, SendWork& work, uint32_t offset,
                                             std::span<const uint8_t> bytes) {
  const Copy copy = scatter_parts(runtime, qp, {Stream::kResults, qp.requester.unacknowledged}, qp.actor,
                                  work.buffers(), offset, bytes, offset + bytes.size() != work.length);
  if (qp.is_copying(Stream::kResults)) {
    work.copied = true;
    work.after = qp.stream(Stream::kResults).submitted;
  }
  return copy == Copy::kFailed ? refuse_response(work, IBV_WC_LOC_PROT_ERR) : copy;
}

Copy place_result(Runtime& runtime, QueuePair& qp, SendWork& work, uint32_t offset, std::span<const uint8_t> bytes,
                  bool last) {
  const AtHand target =
      bytes.empty() ? AtHand{} : at_hand(runtime, qp, Stream::kResults, qp.actor, work.buffers(), offset, bytes.size());
  return place_at_hand(target, bytes, last) ? Copy::kStarted : place_result_in_parts(runtime, qp, work, offset, bytes);
}

Copy place_read_data(Runtime& runtime, QueuePair& qp, SendWork& work, const wire::Packet& packet,
                     wire::OpcodeInfo opcode) {
  if (work.length <= qp.mtu()) {
    if (!opcode.has(wire::kFirst) || !opcode.has(wire::kLast)) return refuse_response(work, IBV_WC_BAD_RESP_ERR);
    if (packet.payload().size() != work.length) return refuse_response(work, IBV_WC_LOC_LEN_ERR);
    return place_result(runtime, qp, work, 0, packet.payload(), true);
  }
  const uint64_t number = qp.requester.unacknowledged;
  // The parts of a READ may be answered as messages of their own, or as the rest of the first.
  const bool last = number + 1 == work.end;
  const bool first_fits = number == work.first ? opcode.has(wire::kFirst) : work.in_parts || !opcode.has(wire::kFirst);
  const bool last_fits = last ? opcode.has(wire::kLast) : work.in_parts || !opcode.has(wire::kLast);
  if (!first_fits || !last_fits) return refuse_response(work, IBV_WC_BAD_RESP_ERR);
  const auto offset = static_cast<uint32_t>((number - work.first) << qp.mtu_shift());
  if (packet.payload().size() != std::min(work.length - offset, qp.mtu()))
    return refuse_response(work, IBV_WC_LOC_LEN_ERR);
  return place_result(runtime, qp, work, offset, packet.payload(), last);
}

// If that fails, the work gets its error status.
Copy place_response(Runtime& runtime, QueuePair& qp, SendWork& work, const wire::Packet& packet, wire::Opcode opcode) {
  const Flow flow = info(work.wqe.op).flow;
  if (info(opcode).has(wire::kAeth) && !wire::is_ack(packet.syndrome()))
    return refuse_response(work, IBV_WC_BAD_RESP_ERR);
  if (flow == Flow::kRead && info(opcode).operation == wire::Operation::kReadResponse) {
    return place_read_data(runtime, qp, work, packet, info(opcode));
  }
  if (!packet.payload().empty()) return refuse_response(work, IBV_WC_BAD_RESP_ERR);
  if (flow == Flow::kAtomic && opcode == wire::Opcode::kAtomicAcknowledge) {
    const auto original = std::bit_cast<std::array<uint8_t, sizeof(uint64_t)>>(packet.original());
    return place_result(runtime, qp, work, 0, original, true);
  }
  const bool empty = flow == Flow::kStore || flow == Flow::kFlush;
  return empty && opcode == wire::Opcode::kReadResponseOnly ? Copy::kStarted
                                                            : refuse_response(work, IBV_WC_BAD_RESP_ERR);
}

// Completes the work ahead of a response. Returns the work that it answers, or null if it may not be placed now.
SendWork* reach_response(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, uint64_t number) {
  if (!acknowledge(runtime, qp, number)) [[unlikely]] {
    if (!hold_response(runtime, qp, number, &packet)) recover(runtime, qp);
    return nullptr;
  }
  // Work ahead of this may have failed, and then nothing behind it may touch memory.
  retire(runtime, qp);
  if (qp.state() == IBV_QPS_ERR || qp.sends().at(qp.sends().completed()).status != IBV_WC_SUCCESS) return nullptr;
  SendWork& work = oldest_in_flight(qp);
  return work.status == IBV_WC_SUCCESS ? &work : nullptr;
}

// For the READ response that is next. Returns false if it was read before one that has been accepted.
bool follow_reading(Runtime& runtime, QueuePair& qp, uint8_t reading) {
  RequesterState& state = qp.requester;
  if (state.probe.on_peer_is_roced()) owe_offer(runtime, qp);
  if (!wire::is_superseded(reading, state.reading)) {
    state.reading = reading;
    // Numbers wrap round, so a response that was held through many readings would pass for a new one.
    if (state.held_responses == HeldPackets::Id::kNone ||
        ((reading - qp.scratch->recovery.held_since_reading) & wire::kReadingBits) <= kMostReadingsWhileHeld) {
      return true;
    }
    resend(runtime, qp);
    return false;
  }
  runtime.drop(wire::Drop::kStrayResponse);
  if (!state.recovering) resend(runtime, qp);
  return false;
}

// For the response that is next. Returns false if it must wait for a copy.
bool take_result(Runtime& runtime, QueuePair& qp, SendWork& work, const wire::Packet& packet) {
  const Copy copy = place_response(runtime, qp, work, packet, packet.opcode());
  if (copy == Copy::kStarted) advance(qp.requester, qp.requester.unacknowledged + 1);
  return copy != Copy::kWait;
}

// The same for any response with data.
[[gnu::noinline]] bool take_data(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, uint64_t number) {
  SendWork* work = reach_response(runtime, qp, packet, number);
  if (work == nullptr) return true;
  if (packet.reading() != qp.requester.reading && !packet.payload().empty() &&
      !follow_reading(runtime, qp, packet.reading()))
    return true;
  const bool taken = take_result(runtime, qp, *work, packet);
  count_progress(runtime, qp);
  return taken;
}

// A response that is simply the next one leaves windows, timers and completions until the end of the burst. With a
// constant opcode the compiler drops the checks that cannot apply.
template <wire::Opcode opcode>
[[gnu::flatten]] bool receive_data_as(Runtime& runtime, QueuePair& qp, const wire::Packet& any) {
  RequesterState& state = qp.requester;
  const wire::Packet packet = any.as(opcode);
  SendWork& oldest = qp.sends().at(qp.sends().completed() + state.unretired);
  if (packet.psn() != wire::Psn(state.unacknowledged) || state.unacknowledged == state.high ||
      !oldest.awaits_peer(state.unacknowledged) || packet.reading() != state.reading ||
      !wire::is_ack(packet.syndrome()) || state.held_responses != HeldPackets::Id::kNone) [[unlikely]] {
    return receive_response(runtime, qp, any);
  }
  qp.pending |= kResponsesTaken;
  if (!take_result(runtime, qp, oldest, packet)) [[unlikely]]
    return false;
  if (oldest.status != IBV_WC_SUCCESS) [[unlikely]] {
    retire(runtime, qp);
  } else if (oldest.end == state.unacknowledged) {
    state.unretired++;
  }
  return true;
}

[[gnu::noinline]] bool take_selective_ack(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  RequesterState& state = qp.requester;
  const std::optional<wire::SelectiveAck> ack = wire::SelectiveAck::parse(packet);
  if (!ack) return false;
  const uint64_t base = state.unacknowledged + (packet.psn() + 1).since(wire::Psn(state.unacknowledged));
  if (base > state.high) return runtime.drop(wire::Drop::kStrayResponse), true;
  state.peer_is_selective = true;
  qp.pending |= kEverything;
  state.probe.on_peer_is_roced();
  state.window.on_selective_peer();
  if (base != state.unacknowledged) {
    take_acknowledge(runtime, qp, Syndrome::kAck, base - 1);
  } else if (ack->held == 0 && state.probe.awaits_answer()) {
    resend_after_probe(runtime, qp);
  }
  if (base < state.high) note_missing_requests(runtime, qp, base, *ack);
  retire(runtime, qp);
  return true;
}

bool is_answer_without_progress(const RequesterState& state, const wire::Packet& packet) {
  const uint64_t behind = wire::Psn(state.unacknowledged).since(packet.psn() + 1);
  return packet.opcode() == wire::Opcode::kAcknowledge && wire::is_ack(packet.syndrome()) &&
         behind <= state.probe.most_behind(state.unacknowledged);
}

void invalidate_destination(Runtime& runtime, QueuePair& qp, SendWork& work) {
  work.wqe.key = work.buffers().front().sge.key;
  const keys::Outcome outcome = run_invalidate(runtime, qp, keys::Action::kReadInvalidate, keys::Key(work.wqe.key));
  if (outcome.refusal != keys::Refusal::kNone) work.status = IBV_WC_MW_BIND_ERR;
  work.ticket = outcome.ticket;
  work.must_invalidate = false;
}

// For the oldest work. With kMade it may complete, or has failed and been completed.
[[gnu::noinline]] Progress finish_unusual(Runtime& runtime, QueuePair& qp, SendWork& work) {
  if (work.copied && !qp.stream(Stream::kResults).has_finished(work.after)) return Progress::kIdle;
  if (work.status == IBV_WC_SUCCESS) {
    if (work.end > qp.requester.unacknowledged) return Progress::kIdle;
    if (work.must_invalidate) invalidate_destination(runtime, qp, work);
    if (!runtime.passed(work.ticket, qp.engine)) {
      qp.pending |= kEverything;
      return Progress::kBlocked;
    }
  }
  if (work.status != IBV_WC_SUCCESS) fail_send(runtime, qp, work.status);
  return Progress::kMade;
}

}  // namespace

SendWork& work_of(const QueuePair& qp, uint64_t number) {
  uint32_t low = qp.sends().completed();
  for (uint32_t count = qp.sends().at(low).end > number ? 0 : qp.requester.started - low; count != 0;) {
    const uint32_t half = count / 2;
    const bool before = qp.sends().at(low + half).end <= number;
    low += before ? half + 1 : 0;
    count = before ? count - half - 1 : half;
  }
  return qp.sends().at(low);
}

[[gnu::noinline]] void go_back(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  state.next = state.unacknowledged;
  state.sending = qp.sends().completed();
  state.recovering = true;
  qp.pending |= kEverything;
  if (!state.rnr_waiting) state.deadline = kNever;  // otherwise it ends that wait
  state.probe.on_go_back();
  forget_repairs(runtime, qp);
  update_share(runtime, qp);
}

// Every packet that was in flight behind a loss reports it again; one recovery serves them all.
void recover(Runtime& runtime, QueuePair& qp) {
  if (!qp.requester.recovering) spend_retry(runtime, qp);
}

[[gnu::noinline]] bool take_held_responses(Runtime& runtime, QueuePair& qp, uint32_t most) {
  RequesterState& state = qp.requester;
  while (state.held_responses != HeldPackets::Id::kNone && !qp.is_stopped()) {
    const uint64_t number = state.unacknowledged;
    const wire::Packet* packet = runtime.held_packets.advance(state.held_responses, wire::Psn(number));
    if (runtime.held_packets.is_finished(state.held_responses)) runtime.held_packets.close(state.held_responses);
    if (packet == nullptr) break;
    if (most-- == 0) return true;
    take_data(runtime, qp, *packet, number);
    retire(runtime, qp);
    if (state.unacknowledged == number) break;
  }
  return false;
}

[[gnu::flatten, gnu::noinline]] bool receive_response(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  RequesterState& state = qp.requester;
  qp.pending |= kResponsesTaken;
  settle_responses(runtime, qp);
  if (qp.is_stopped()) return true;
  qp.share.revive();
  if (packet.syndrome() == Syndrome::kSequenceError && state.offers != 0 && take_selective_ack(runtime, qp, packet))
    return true;
  const uint64_t number = state.unacknowledged + packet.psn().since(wire::Psn(state.unacknowledged));
  if (number >= state.high) [[unlikely]] {
    state.probe.awaits_answer() && is_answer_without_progress(state, packet) ? resend_after_probe(runtime, qp)
                                                                             : runtime.drop(wire::Drop::kStrayResponse);
    return true;
  }
  if (packet.opcode() == wire::Opcode::kAcknowledge) {
    state.has_request_holes = false;  // a peer that held anything would have said so
    state.held_by_peer = 0;
    take_acknowledge(runtime, qp, packet.syndrome(), number);
  } else if (!take_data(runtime, qp, packet, number)) [[unlikely]] {
    return false;
  }
  retire(runtime, qp);
  if (state.held_responses != HeldPackets::Id::kNone) [[unlikely]] {
    take_held_responses(runtime, qp, kHeldForEachPacket);
    qp.pending |= kEverything;
  }
  return true;
}

PacketHandler response_handler(wire::Opcode opcode) {
  using enum wire::Opcode;
  switch (opcode) {
    case kReadResponseMiddle: return receive_data_as<kReadResponseMiddle>;
    case kReadResponseOnly: return receive_data_as<kReadResponseOnly>;
    case kAtomicAcknowledge: return receive_data_as<kAtomicAcknowledge>;
    default: return receive_response;
  }
}

void settle_responses(Runtime& runtime, QueuePair& qp) {
  count_progress(runtime, qp);
  if (qp.requester.unretired != 0) retire(runtime, qp);
}

void expire_deadline(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  state.deadline = kNever;
  if (std::exchange(state.rnr_waiting, false)) return;
  if (waits_for_engine(qp)) {
    state.deadline = ack_deadline(runtime, qp);
    return;
  }
  runtime.count(&ProtocolCounts::timeouts, qp.link);
  qp.counters.timeouts++;
  qp.outer_headers.take_next_source_port();
  spend_retry(runtime, qp);
}

[[gnu::flatten, gnu::noinline]] Progress retire(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  const SendQueue sends = qp.sends();
  const uint32_t before = sends.completed();
  const auto progress = [&] { return sends.completed() != before ? Progress::kMade : Progress::kIdle; };
  const auto free_up_to = [&](uint32_t index) {
    if (static_cast<int32_t>(state.sending - index) < 0) state.sending = index;
    sends.free_up_to(index);
  };
  state.unretired = 0;
  for (uint32_t index = before; index != state.started && !qp.is_stopped();) {
    SendWork& work = sends.at(index);
    if (!work.is_plain() || work.end > state.unacknowledged) {
      if (index != sends.completed()) free_up_to(index);
      const Progress finishing = work.is_plain() ? Progress::kIdle : finish_unusual(runtime, qp, work);
      if (finishing != Progress::kMade) return std::max(progress(), finishing);
      if (work.status != IBV_WC_SUCCESS) break;
    }
    state.awaiting_responses -= work.awaits_response ? 1 : 0;
    index++;
    const bool signaled = is_signaled(qp, work);
    if (signaled || index == state.started) free_up_to(index);
    if (signaled) report_success(runtime, qp, work);
  }
  state.barrier = false;
  if (qp.attributes.sq_draining != 0 && qp.state() == IBV_QPS_SQD) {
    qp.attributes.sq_draining = 0;
    if (qp.attributes.en_sqd_async_notify != 0) qp.raise(IBV_EVENT_SQ_DRAINED);
  }
  return progress();
}

}  // namespace roced::transport
