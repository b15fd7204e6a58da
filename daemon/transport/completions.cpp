#include "daemon/transport/completions.h"

#include "daemon/transport/operations.h"

namespace roced::transport {
namespace {

void push(Context& context, QueuePair& qp, CompletionQueue& cq, const ipc::Completion& completion, bool solicited) {
  if (cq.push(context.worker, completion, solicited) || qp.state() == IBV_QPS_ERR) return;
  enter_error(context, qp);
  qp.raise(IBV_EVENT_QP_FATAL);
}

void push_receive(Context& context, QueuePair& qp, const ipc::Completion& completion, bool solicited) {
  qp.receives.pop();
  push(context, qp, qp.receive_cq, completion, solicited);
}

}  // namespace

void enter_error(Context& context, QueuePair& qp) {
  if (qp.state() == IBV_QPS_ERR) return;
  context.counters.qp_errors++;
  qp.attributes.qp_state = IBV_QPS_ERR;
  qp.requester.deadline = kNever;
}

void complete_send(Context& context, QueuePair& qp, ibv_wc_status status) {
  const SendWork& work = qp.sends.at(qp.sends.completed());
  qp.sends.pop();
  const bool success = status == IBV_WC_SUCCESS;
  if (success && !qp.signal_all && (work.wqe.flags & IBV_SEND_SIGNALED) == 0) return;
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
  completion.wr_id = qp.responder.receive.wr_id;
  completion.qpn = value(qp.number);
  qp.responder.has_receive = false;
  if (qp.held.empty() && context.passed(ticket)) return push_receive(context, qp, completion, solicited);
  // There is room: a held receive keeps its slot in the ring, and the two have the same depth.
  qp.held.push_back({completion, solicited, ticket});
}

void fail_receive(Context& context, QueuePair& qp, ibv_wc_status status) {
  ipc::Completion completion{};
  completion.status = status;
  completion.opcode = IBV_WC_RECV;
  complete_receive(context, qp, completion);
}

Progress release_held(Context& context, QueuePair& qp) {
  Progress progress = Progress::kIdle;
  for (; !qp.held.empty(); qp.held.pop_front()) {
    const HeldCompletion& held = qp.held.front();
    if (!context.passed(held.ticket)) return std::max(progress, Progress::kBlocked);
    push_receive(context, qp, held.completion, held.solicited);
    progress = Progress::kMade;
  }
  return progress;
}

Progress flush(Context& context, QueuePair& qp, uint32_t quota) {
  Progress progress = release_held(context, qp);
  for (uint32_t i = 0; i < quota && (qp.sends.completed() != qp.sends.fetched() || qp.sends.fetch()); i++) {
    complete_send(context, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  for (uint32_t i = 0; i < quota && (qp.responder.has_receive || qp.receives.take(qp.responder.receive)); i++) {
    fail_receive(context, qp, IBV_WC_WR_FLUSH_ERR);
    progress = Progress::kMade;
  }
  return progress;
}

}  // namespace roced::transport
