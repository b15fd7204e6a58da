#include "daemon/transport/requester/probes.h"

#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/repairs.h"
#include "daemon/transport/requester/requester.h"

namespace roced::transport {
namespace {

void write_probe(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  RequesterState& state = qp.requester;
  const uint32_t mark = may_offer_selective_repeat(runtime, qp) ? wire::kSelectiveRepeatMark : 0;
  const wire::Headers headers{.opcode = for_service(qp.service, wire::Opcode::kWriteOnly),
                              .ack_request = true,
                              .destination = qp.peer(),
                              .psn = wire::Psn(state.unacknowledged).previous(),
                              .rkey = mark,
                              .address = mark,
                              .srq = xrc_srq_of(qp.sends().at(qp.sends().completed()).wqe)};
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

// Queues do not hold a packet for half an ACK timeout, so after that it is the path that has failed, if not the peer.
bool is_path_silent(const Runtime& runtime, const QueuePair& qp) {
  const RequesterState& state = qp.requester;
  return state.probe.awaits_answer() && (state.retries_used > 1 || state.deadline - runtime.now < ack_timeout(qp) / 2);
}

void count_probe(Runtime& runtime, QueuePair& qp) {
  runtime.count(&ProtocolCounts::probes, qp.link);
  qp.counters.probes++;
}

}  // namespace

Progress send_probe(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  const bool empty = qp.requester.probe.may_be_empty();
  if (waits_for_engine(qp) || (!empty && is_too_early_to_resend(runtime, qp))) {
    qp.requester.probe.postpone(probe_times(runtime, qp));
    return Progress::kIdle;
  }
  if (sink.room() == 0) return Progress::kBlocked;
  count_probe(runtime, qp);
  if (is_path_silent(runtime, qp)) qp.outer_headers.take_next_source_port();
  qp.requester.probe.on_probe(probe_times(runtime, qp), qp.requester.next);
  empty ? write_probe(runtime, qp, sink) : probe_by_resending(runtime, qp, sink);
  return Progress::kMade;
}

Progress send_offer(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  if (sink.room() == 0) return Progress::kBlocked;
  count_probe(runtime, qp);
  write_probe(runtime, qp, sink);
  return Progress::kMade;
}

}  // namespace roced::transport
