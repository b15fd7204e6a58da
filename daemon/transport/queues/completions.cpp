#include "daemon/transport/queues/completions.h"

#include "daemon/transport/operations.h"
#include "daemon/transport/requester/key_work.h"
#include "daemon/transport/requester/marks.h"
#include "daemon/transport/xrc.h"
#include "ipc/support/assert.h"

namespace roced::transport {
namespace {

void push(Runtime& runtime, QueuePair& qp, CompletionQueue& cq, ipc::Completion completion, bool solicited) {
  completion.time = runtime.now.count();
  const bool event_may_follow = qp.state() > IBV_QPS_RTS;
  if (!runtime.completions.push(cq, qp.lane, completion, solicited, event_may_follow) && qp.state() != IBV_QPS_ERR)
    raise_fatal(runtime, qp, Failure::kCqOverflow);
}

[[gnu::noinline]] void stop_sending(Runtime& runtime, QueuePair& qp, ibv_wc_status status, Failure::Cause cause) {
  if (qp.is_reliable()) return enter_error(runtime, qp, cause, status);
  if (qp.is_stopped()) return;
  qp.attributes.qp_state = IBV_QPS_SQE;
  qp.pending |= kEverything;
  if (qp.is_copying(Stream::kSources)) qp.stream(Stream::kSources).gathered = 0;  // its number goes to other work
  qp.failure = Failure::at(runtime.now, cause, status);
  if (runtime.on_qp_failure) runtime.on_qp_failure(qp);
}

// Until now the completion has carried the id of its SRQ as its source.
[[gnu::noinline]] void push_xrc_receive(Runtime& runtime, QueuePair& qp, ipc::Completion completion, bool solicited) {
  const XrcSrq* srq = xrc_srq_by_id(runtime, std::exchange(completion.source_qpn, 0));
  if (srq != nullptr) push(runtime, qp, srq->cq, completion, solicited);
}

void push_receive(Runtime& runtime, QueuePair& qp, const ipc::Completion& completion, bool solicited) {
  if (qp.is_xrc_target()) [[unlikely]]
    return push_xrc_receive(runtime, qp, completion, solicited);
  if (qp.srq == nullptr) qp.receives().pop();
  push(runtime, qp, qp.receive_cq, completion, solicited);
}

[[gnu::noinline]] bool is_revoked(const Runtime& runtime, const QueuePair& qp, const HeldCompletion& held) {
  const XrcSrq* srq = qp.is_xrc_target() ? xrc_srq_by_id(runtime, held.completion.source_qpn) : nullptr;
  return runtime.passed(held.ticket, srq != nullptr ? srq->engine : qp.engine);
}

[[gnu::noinline]] void hold_completion(Runtime& runtime, QueuePair& qp, const ipc::Completion& completion,
                                       bool solicited, keys::Ticket ticket) {
  ResponderState& state = qp.responder;
  ROCED_ASSERT(state.held - state.released < Scratch::held_room(qp.shape));
  CopyStream& stream = qp.stream(Stream::kResponder);
  qp.held_at(state.held++) = {completion,       solicited, qp.has_pending_copies(Stream::kResponder),
                              stream.submitted, ticket,    state.expected};
  if (ticket == keys::Ticket::kNone) return;
  if (!std::exchange(state.revoking, true)) stream.stalled_since = runtime.now;
  qp.pending |= kReplies;
  release_held(runtime, qp);
}

}  // namespace

[[gnu::noinline]] void enter_error(Runtime& runtime, QueuePair& qp, Failure::Cause cause, uint8_t detail) {
  if (qp.state() == IBV_QPS_ERR) return;
  runtime.completions.publish(runtime.now);
  runtime.counters.qp_errors++;
  qp.failure = Failure::at(runtime.now, cause, detail);
  qp.attributes.qp_state = IBV_QPS_ERR;
  qp.bth_template = {};
  qp.pending |= kEverything;
  qp.requester.deadline = qp.rate.paused_until = kNever;
  qp.requester.probe = {};
  if (runtime.on_qp_failure) runtime.on_qp_failure(qp);
}

[[gnu::noinline]] void raise_fatal(Runtime& runtime, QueuePair& qp, Failure::Cause cause) {
  enter_error(runtime, qp, cause);
  qp.raise(IBV_EVENT_QP_FATAL);
}

void report_success(Runtime& runtime, QueuePair& qp, const SendWork& work) {
  push(runtime, qp, qp.send_cq,
       {.wr_id = work.wqe.wr_id,
        .qpn = value(qp.number),
        .byte_length = work.length,
        .immediate = invalidates_locally(work.wqe.op) ? work.wqe.key : 0,
        .status = IBV_WC_SUCCESS,
        .opcode = static_cast<uint8_t>(info(work.wqe.op).completion),
        .flags = 0},
       false);
}

void fail_send(Runtime& runtime, QueuePair& qp, ibv_wc_status status) {
  const SendWork& work = qp.sends().at(qp.sends().completed());
  qp.sends().free_up_to(qp.sends().completed() + 1);
  stop_sending(runtime, qp, status, is_marked(work) ? Failure::kInjected : Failure::kSendFailed);
  push(runtime, qp, qp.send_cq,
       {.wr_id = work.wqe.wr_id,
        .qpn = value(qp.number),
        .byte_length = 0,
        .immediate = 0,
        .status = static_cast<uint8_t>(status),
        .opcode = static_cast<uint8_t>(info(work.wqe.op).completion),
        .flags = 0},
       false);
}

void complete_receive(Runtime& runtime, QueuePair& qp, ipc::Completion completion, bool solicited,
                      keys::Ticket ticket) {
  completion.wr_id = qp.receive().wr_id;
  completion.qpn = value(qp.number);
  if (qp.is_xrc_target()) [[unlikely]]
    completion.source_qpn = qp.scratch->message.xrc_srq;
  qp.responder.has_receive = false;
  if (qp.responder.holds_completions() || ticket != keys::Ticket::kNone || qp.has_pending_copies(Stream::kResponder))
    return hold_completion(runtime, qp, completion, solicited, ticket);
  push_receive(runtime, qp, completion, solicited);
}

void fail_receive(Runtime& runtime, QueuePair& qp, ibv_wc_status status) {
  ipc::Completion completion{};
  completion.status = status;
  completion.opcode = IBV_WC_RECV;
  complete_receive(runtime, qp, completion);
}

[[gnu::noinline]] Progress release_held(Runtime& runtime, QueuePair& qp) {
  ResponderState& state = qp.responder;
  if (!state.holds_completions()) return Progress::kIdle;
  Progress progress = Progress::kIdle;
  for (; state.holds_completions(); state.released++) {
    const HeldCompletion& held = qp.held_at(state.released);
    if (held.copied && !qp.stream(Stream::kResponder).has_finished(held.after)) return progress;
    // A program that sees an error must find its QP in ERR.
    if (held.completion.status != IBV_WC_SUCCESS && state.fault && qp.state() != IBV_QPS_ERR) {
      state.revoking = false;
      return progress;
    }
    if (held.ticket != keys::Ticket::kNone && !is_revoked(runtime, qp, held))
      return std::max(progress, Progress::kBlocked);
    push_receive(runtime, qp, held.completion, held.solicited);
    progress = Progress::kMade;
  }
  state.held = state.released = 0;
  state.revoking = false;
  return progress;
}

Progress flush(Runtime& runtime, QueuePair& qp, uint32_t quota) {
  Progress progress = release_held(runtime, qp);
  if (qp.state() == IBV_QPS_ERR && !withdraw_flushed_keys(runtime, qp)) return std::max(progress, Progress::kBlocked);
  for (uint32_t i = 0; i < quota && !qp.has_pending_copies(Stream::kResults) && qp.sends().has_work(); i++) {
    fail_send(runtime, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  if (qp.state() != IBV_QPS_ERR) return progress;
  // What is left in an SRQ belongs to its other QPs.
  ResponderState& state = qp.responder;
  for (uint32_t i = 0; i < quota && (state.has_receive || (qp.srq == nullptr && take_receive(qp))); i++) {
    fail_receive(runtime, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  if ((qp.srq != nullptr || qp.is_xrc_target()) && !state.holds_completions() &&
      !std::exchange(state.last_receive_reported, true)) {
    qp.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
  return progress;
}

}  // namespace roced::transport
