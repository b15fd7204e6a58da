#include "daemon/transport/queues/completions.h"

#include "daemon/transport/operations.h"
#include "daemon/transport/xrc.h"
#include "ipc/support/assert.h"

namespace roced::transport {
namespace {

void push(Context& context, QueuePair& qp, CompletionQueue& cq, ipc::Completion completion, bool solicited) {
  context.copy_batch.flush(context);  // the client may reuse a buffer as soon as it sees this
  completion.time = context.now.count();
  const bool event_may_follow = qp.state() > IBV_QPS_RTS;
  if (!context.completions.push(cq, completion, solicited, event_may_follow) && qp.state() != IBV_QPS_ERR)
    raise_fatal(context, qp, Failure::kCqOverflow);
}

[[gnu::noinline]] void stop_sending(Context& context, QueuePair& qp, ibv_wc_status status) {
  if (qp.is_reliable()) return enter_error(context, qp, Failure::kSendFailed, status);
  if (qp.is_stopped()) return;
  qp.attributes.qp_state = IBV_QPS_SQE;
  qp.failure = {Failure::kSendFailed, static_cast<uint8_t>(status), context.now};
  if (context.on_qp_failure) context.on_qp_failure(qp);
}

// Until now the completion has carried the id of its SRQ as its source.
[[gnu::noinline]] void push_xrc_receive(Context& context, QueuePair& qp, ipc::Completion completion, bool solicited) {
  CompletionQueue* cq = xrc_cq(context, std::exchange(completion.source_qpn, 0));
  if (cq != nullptr) push(context, qp, *cq, completion, solicited);
}

void push_receive(Context& context, QueuePair& qp, const ipc::Completion& completion, bool solicited) {
  if (qp.is_xrc_target()) [[unlikely]]
    return push_xrc_receive(context, qp, completion, solicited);
  if (qp.srq == nullptr) qp.receives.pop();
  push(context, qp, qp.receive_cq, completion, solicited);
}

}  // namespace

[[gnu::noinline]] void enter_error(Context& context, QueuePair& qp, Failure::Cause cause, uint8_t detail) {
  if (qp.state() == IBV_QPS_ERR) return;
  context.completions.publish(context.now);
  context.counters.qp_errors++;
  qp.failure = {cause, detail, context.now};
  qp.attributes.qp_state = IBV_QPS_ERR;
  qp.requester.deadline = qp.rate.paused_until = kNever;
  qp.requester.probe = {};
  if (context.on_qp_failure) context.on_qp_failure(qp);
}

[[gnu::noinline]] void raise_fatal(Context& context, QueuePair& qp, Failure::Cause cause) {
  enter_error(context, qp, cause);
  qp.raise(IBV_EVENT_QP_FATAL);
}

[[gnu::flatten, gnu::noinline]] void report_send(Context& context, QueuePair& qp, const SendWork& work,
                                                 ibv_wc_status status) {
  const bool success = status == IBV_WC_SUCCESS;
  if (!success) stop_sending(context, qp, status);
  push(context, qp, qp.send_cq,
       {.wr_id = work.wqe.wr_id,
        .qpn = value(qp.number),
        .byte_length = success ? work.length : 0,
        .immediate = success && invalidates_locally(work.wqe.op) ? work.wqe.key : 0,
        .status = static_cast<uint8_t>(status),
        .opcode = static_cast<uint8_t>(info(work.wqe.op).completion),
        .flags = 0},
       false);
}

void complete_receive(Context& context, QueuePair& qp, ipc::Completion completion, bool solicited,
                      keys::Ticket ticket) {
  completion.wr_id = qp.receive().wr_id;
  completion.qpn = value(qp.number);
  if (qp.is_xrc_target()) [[unlikely]]
    completion.source_qpn = qp.scratch->xrc_srq;
  qp.responder.has_receive = false;
  if (!qp.responder.holds_completions() && context.passed(ticket))
    return push_receive(context, qp, completion, solicited);
  ROCED_ASSERT(qp.responder.held - qp.responder.released < Scratch::held_room(qp.shape));
  qp.held_at(qp.responder.held++) = {completion, solicited, ticket};
}

void fail_receive(Context& context, QueuePair& qp, ibv_wc_status status) {
  ipc::Completion completion{};
  completion.status = status;
  completion.opcode = IBV_WC_RECV;
  complete_receive(context, qp, completion);
}

Progress release_held(Context& context, QueuePair& qp) {
  Progress progress = Progress::kIdle;
  for (; qp.responder.holds_completions(); qp.responder.released++) {
    const HeldCompletion& held = qp.held_at(qp.responder.released);
    if (!context.passed(held.ticket)) return std::max(progress, Progress::kBlocked);
    push_receive(context, qp, held.completion, held.solicited);
    progress = Progress::kMade;
  }
  return progress;
}

Progress flush(Context& context, QueuePair& qp, uint32_t quota) {
  Progress progress = release_held(context, qp);
  for (uint32_t i = 0; i < quota && qp.sends.has_work(); i++) {
    complete_send(context, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  if (qp.state() != IBV_QPS_ERR) return progress;
  // What is left in an SRQ belongs to its other QPs.
  ResponderState& state = qp.responder;
  for (uint32_t i = 0; i < quota && (state.has_receive || (qp.srq == nullptr && take_receive(qp))); i++) {
    fail_receive(context, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  if ((qp.srq != nullptr || qp.is_xrc_target()) && !state.holds_completions() &&
      !std::exchange(state.last_receive_reported, true)) {
    qp.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
  return progress;
}

}  // namespace roced::transport
