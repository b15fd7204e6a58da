#include "daemon/transport/modify.h"

#include <cerrno>
#include <cstring>

#include "daemon/transport/completions.h"

namespace roced::transport {
namespace {

struct Transition {
  ibv_qp_state from, to;
  uint32_t required, optional;
};

constexpr uint32_t kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr uint32_t kReceive =
    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kRetries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr uint32_t kWhileSending = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

// Any state may also go to RESET or ERR, with no attributes.
constexpr std::array<Transition, 8> kTransitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, kInit, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInit},
    {IBV_QPS_INIT, IBV_QPS_RTR, kReceive, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRetries | IBV_QP_SQ_PSN, kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, kWhileSending},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, kInit | kRetries | IBV_QP_MIN_RNR_TIMER},
}};

// A client can put any bits in an enum, so they are read as a number until they have been checked.
template <class Enum>
uint32_t number_in(const Enum& field) {
  uint32_t number = 0;
  static_assert(sizeof field == sizeof number);
  std::memcpy(&number, &field, sizeof number);
  return number;
}

const char* check_transition(ibv_qp_state from, uint32_t to, uint32_t mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0 ? nullptr : "RESET and ERR take no attributes";
  for (const Transition& transition : kTransitions) {
    if (transition.from != from || transition.to != to) continue;
    if ((transition.required & ~mask) != 0) return "an attribute that this transition needs is missing";
    return (mask & ~(transition.required | transition.optional)) == 0
               ? nullptr
               : "an attribute is not allowed in this transition";
  }
  return "the QP cannot go from its present state to that one";
}

const char* check_values(const QueuePair& qp, const ibv_qp_attr& wanted, uint32_t mask) {
  const auto outside = [&](uint32_t field, uint32_t value, uint32_t low, uint32_t high) {
    return (mask & field) != 0 && (value < low || value > high);
  };
  if (outside(IBV_QP_CUR_STATE, number_in(wanted.cur_qp_state), qp.state(), qp.state())) return "cur_qp_state is wrong";
  if (outside(IBV_QP_PORT, wanted.port_num, 1, 1)) return "the only port is 1";
  if (outside(IBV_QP_PKEY_INDEX, wanted.pkey_index, 0, 0)) return "the only P_Key index is 0";
  if (outside(IBV_QP_PATH_MTU, number_in(wanted.path_mtu), IBV_MTU_256, IBV_MTU_4096)) return "path_mtu is invalid";
  if (outside(IBV_QP_DEST_QPN, wanted.dest_qp_num, 0, wire::kMask24)) return "dest_qp_num has more than 24 bits";
  if (outside(IBV_QP_TIMEOUT, wanted.timeout, 0, 31)) return "timeout is above 31";
  if (outside(IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer, 0, 31)) return "min_rnr_timer is above 31";
  if (outside(IBV_QP_RETRY_CNT, wanted.retry_cnt, 0, 7)) return "retry_cnt is above 7";
  if (outside(IBV_QP_RNR_RETRY, wanted.rnr_retry, 0, 7)) return "rnr_retry is above 7";
  if (outside(IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic, 0, ipc::kMaxReadsAndAtomics) ||
      outside(IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic, 0, ipc::kMaxReadsAndAtomics)) {
    return "more outstanding READs were asked for than the device offers";
  }
  return nullptr;
}

void copy_attributes(ibv_qp_attr& to, const ibv_qp_attr& from, uint32_t mask) {
  const auto copy = [&](uint32_t field, auto member) {
    if ((mask & field) != 0) to.*member = from.*member;
  };
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
}

void reset(QueuePair& qp, const ipc::ModifyQp& request) {
  qp.sends.discard_up_to(request.sends_posted);
  qp.receives.discard_up_to(request.receives_posted);
  qp.held.clear();
  qp.attributes = {};
  qp.responder = {};
  qp.requester = {.sending = request.sends_posted, .started = request.sends_posted};
}

void connect(QueuePair& qp, Path path, wire::Psn expected) {
  path.route.source_port = wire::source_port_for(path.route.flow_label, qp.number, qp.peer());
  qp.link = path.link;
  qp.envelope = wire::Envelope(path.route);
  qp.responder.expected = expected;
}

}  // namespace

ModifyResult modify(Context& context, QueuePair& qp, const ipc::ModifyQp& request, const std::optional<Path>& path) {
  const ibv_qp_attr& wanted = request.attributes;
  const uint32_t mask = request.mask;
  if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP | IBV_QP_RATE_LIMIT)) != 0) {
    return {EOPNOTSUPP, "alternate paths, resizing and rate limits are not supported"};
  }
  const ibv_qp_state from = qp.state();
  const uint32_t to = (mask & IBV_QP_STATE) != 0 ? number_in(wanted.qp_state) : uint32_t{from};
  if (const char* reason = check_transition(from, to, mask)) return {EINVAL, reason};
  if (const char* reason = check_values(qp, wanted, mask)) return {EINVAL, reason};

  copy_attributes(qp.attributes, wanted, mask);
  if (path) connect(qp, *path, wire::Psn(wanted.rq_psn));
  if ((mask & IBV_QP_SQ_PSN) != 0) {
    RequesterState& state = qp.requester;
    state.unacknowledged = state.next = state.high = state.assigned = wire::Psn(wanted.sq_psn).value();
  }
  if (from != to) {
    qp.attributes.sq_draining = to == IBV_QPS_SQD ? 1 : 0;
    qp.attributes.en_sqd_async_notify = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 ? wanted.en_sqd_async_notify : 0;
  }
  if (to == IBV_QPS_RESET) reset(qp, request);
  if (to == IBV_QPS_ERR) enter_error(context, qp);
  qp.attributes.qp_state = static_cast<ibv_qp_state>(to);
  return {};
}

ibv_qp_attr query(const QueuePair& qp) {
  ibv_qp_attr attributes = qp.attributes;
  attributes.cur_qp_state = qp.state();
  attributes.sq_psn = wire::Psn(qp.requester.assigned).value();
  attributes.rq_psn = qp.responder.expected.value();
  attributes.cap = {qp.shape.send_depth, qp.shape.receive_depth, qp.shape.send_sges, qp.shape.receive_sges,
                    qp.shape.max_inline};
  return attributes;
}

}  // namespace roced::transport
