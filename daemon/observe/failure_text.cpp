#include "daemon/observe/failure_text.h"

namespace roced::observe {
namespace {

FailureText explain_status(std::string_view cause, ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return {cause, "loc_len_err", "the message was too long for its buffers or its path"};
    case IBV_WC_LOC_QP_OP_ERR: return {cause, "loc_qp_op_err", "the work request was malformed, or not for this QP"};
    case IBV_WC_LOC_PROT_ERR: return {cause, "loc_prot_err", "a local key did not allow the access"};
    case IBV_WC_MW_BIND_ERR: return {cause, "mw_bind_err", "a bind, fast registration or invalidation was refused"};
    case IBV_WC_BAD_RESP_ERR: return {cause, "bad_resp_err", "the peer's response did not fit the request"};
    case IBV_WC_LOC_ACCESS_ERR: return {cause, "loc_access_err", "a key that the peer named did not allow the access"};
    case IBV_WC_REM_INV_REQ_ERR: return {cause, "rem_inv_req_err", "the peer found the request invalid"};
    case IBV_WC_REM_ACCESS_ERR: return {cause, "rem_access_err", "the peer refused the remote key, range or rights"};
    case IBV_WC_REM_OP_ERR: return {cause, "rem_op_err", "the peer could not carry out the request"};
    case IBV_WC_RETRY_EXC_ERR: return {cause, "retry_exc_err", "the peer did not answer, and the retries ran out"};
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return {cause, "rnr_retry_exc_err", "the peer had no receive posted, and the retries ran out"};
    default: return {cause, "general_err", "a work request failed; its completion has the status"};
  }
}

FailureText explain_refusal(transport::Fault fault) {
  using transport::Fault;
  constexpr std::string_view kCause = "request_refused";
  switch (fault) {
    case Fault::kInvalidRequest: break;
    case Fault::kMalformedAccess:
      return {kCause, "malformed_access", "the peer's request had a wrong size or alignment, or was one READ too many"};
    case Fault::kAccess:
    case Fault::kAccessWithImmediate: return {kCause, "access", "the peer used a key, range or right that it lacks"};
    case Fault::kReceiveTooSmall: return {kCause, "receive_too_small", "the peer's message did not fit the receive"};
    case Fault::kBadReceiveBuffer: return {kCause, "bad_receive_buffer", "the receive's key did not allow the access"};
    case Fault::kBadXrcSrq: return {kCause, "bad_xrc_srq", "the peer named an SRQ that the QP's XRC domain lacks"};
    case Fault::kBadInvalidate: return {kCause, "bad_invalidate", "the peer named a key that it may not invalidate"};
  }
  return {kCause, "invalid_request", "the peer's request was out of order, or not one that this QP takes"};
}

}  // namespace

FailureText explain(const transport::Failure& failure) {
  using transport::Failure;
  switch (failure.cause) {
    case Failure::kModified: return {"modified", "modified", "its program moved it to the error state"};
    case Failure::kSendFailed: return explain_status("send_failed", static_cast<ibv_wc_status>(failure.detail));
    case Failure::kReceiveFailed: return explain_status("receive_failed", static_cast<ibv_wc_status>(failure.detail));
    case Failure::kRequestRefused: return explain_refusal(static_cast<transport::Fault>(failure.detail));
    case Failure::kCqOverflow: return {"cq_overflow", "cq_overflow", "one of its CQs overflowed"};
    case Failure::kInjected:
      return {"injected", "injected", "a fault was injected, or a request was beyond the device that --like names"};
    case Failure::kNone: break;
  }
  return {};
}

}  // namespace roced::observe
