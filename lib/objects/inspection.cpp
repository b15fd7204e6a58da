#include "lib/objects/inspection.h"

namespace roced::lib {
namespace {

using ipc::Op;

template <class Wqe>
uint64_t buffer_bytes(const Wqe& wqe) {
  uint64_t bytes = 0;
  for (const ipc::Sge& sge : std::span(reinterpret_cast<const ipc::Sge*>(&wqe + 1), wqe.count)) bytes += sge.length;
  return bytes;
}

ipc::Mark mark_beyond(const ipc::DeviceLimits& limits, const ipc::SendWqe& wqe, uint64_t bytes) {
  if (bytes > limits.max_msg_sz) return ipc::mark_for(IBV_WC_LOC_LEN_ERR);
  const bool read = wqe.op == Op::kRead || wqe.op == Op::kReadInvalidate;
  const bool atomic = wqe.op == Op::kCompareSwap || wqe.op == Op::kFetchAdd;
  const bool beyond = (read && wqe.count > limits.max_sge_rd) || (atomic && !limits.has(ipc::kAtomics));
  return beyond ? ipc::mark_for(IBV_WC_LOC_QP_OP_ERR) : ipc::Mark::kNone;
}

ipc::AskRules question_about(ibv_context* context, uint32_t request, const Qp* qp) {
  ipc::AskRules question{{}, ipc::Rule::Subject::kRequest, request, static_cast<Device*>(context->device)->number};
  if (qp == nullptr) return question;
  question.qpn = qp->qp_base.qp_num;
  question.nth_qp = qp->nth;
  return question;
}

ipc::Mark mark_by_rules(const ipc::AskRules& question) {
  return (rule_flags.load()->requests >> question.kind & 1) != 0 ? ask_rules(question).mark : ipc::Mark::kNone;
}

void inspect_ring(RingWriter<ipc::ReceiveWqe>& ring, const ipc::AskRules& question, uint32_t srq) {
  for (uint32_t index = ring.posted(); index != ring.staged(); index++) {
    ipc::ReceiveWqe& wqe = ring.at(index);
    trace({.kind = ipc::TraceKind::kPost,
           .code = ipc::kReceiveRequest,
           .device = static_cast<uint8_t>(question.device),
           .qpn = question.qpn,
           .other = srq,
           .bytes = static_cast<uint32_t>(buffer_bytes(wqe)),
           .value = wqe.wr_id});
    wqe.mark = static_cast<uint16_t>(mark_by_rules(question));
  }
}

}  // namespace

int inspect_sends(Qp& qp, uint32_t call) {
  if (const int error = injected_error(call, &qp.qp_base)) return error;
  for (uint32_t index = qp.sends.posted(); index != qp.sends.staged(); index++) {
    ipc::SendWqe& wqe = qp.sends.at(index);
    ipc::AskRules question = question_about(qp.qp_base.context, static_cast<uint32_t>(wqe.op), &qp);
    question.index = index;
    question.completed = qp.sends.completed();
    const uint64_t bytes = (wqe.flags & IBV_SEND_INLINE) != 0 ? wqe.count : buffer_bytes(wqe);
    trace({.kind = ipc::TraceKind::kPost,
           .code = static_cast<uint8_t>(wqe.op),
           .device = static_cast<uint8_t>(question.device),
           .qpn = question.qpn,
           .number = static_cast<uint32_t>(wqe.flags | (qp.signal_all ? IBV_SEND_SIGNALED : 0)),
           .bytes = static_cast<uint32_t>(bytes),
           .value = wqe.wr_id});
    const ipc::Mark ruled = mark_by_rules(question),
                    beyond = mark_beyond(Context::of(&qp.qp_base).limits(), wqe, bytes);
    wqe.flags |= static_cast<uint8_t>(beyond != ipc::Mark::kNone ? beyond : ruled);
  }
  return 0;
}

int inspect_receives(Qp& qp) {
  if (const int error = injected_error(ipc::call_number("ibv_post_recv"), &qp.qp_base)) return error;
  inspect_ring(qp.receives, question_about(qp.qp_base.context, ipc::kReceiveRequest, &qp), 0);
  return 0;
}

int inspect_receives(Srq& srq) {
  if (const int error = injected_error(ipc::call_number("ibv_post_srq_recv"), &srq)) return error;
  inspect_ring(srq.receives, question_about(srq.context, ipc::kReceiveRequest, nullptr), srq.handle);
  return 0;
}

void inspect_completion(Cq& cq, const ipc::Completion& completion) {
  trace({.kind = ipc::TraceKind::kPoll,
         .code = completion.status,
         .device = static_cast<uint8_t>(static_cast<Device*>(cq.context->device)->number),
         .qpn = completion.qpn,
         .number = completion.opcode,
         .bytes = completion.byte_length,
         .value = completion.wr_id,
         .completed = static_cast<int64_t>(completion.time)});
}

}  // namespace roced::lib
