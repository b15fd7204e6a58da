#include "daemon/transport/modify.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "daemon/transport/copies/finish.h"
#include "daemon/transport/dispatch.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/rate_limits.h"

namespace roced::transport {
namespace {

// The attributes of a transition, for RC, UC and UD. XRC has those of RC.
struct Masks {
  uint32_t rc = 0, uc = 0, ud = 0;

  constexpr Masks operator|(const Masks& other) const { return {rc | other.rc, uc | other.uc, ud | other.ud}; }
  uint32_t of(wire::Service service) const {
    return service == wire::Service::kUd ? ud : service == wire::Service::kUc ? uc : rc;
  }
};

constexpr Masks for_all(uint32_t mask) { return {mask, mask, mask}; }
constexpr Masks for_connected(uint32_t mask) { return {mask, mask, 0}; }

struct Transition {
  ibv_qp_state from, to;
  Masks required, optional;
};

constexpr Masks kRights{IBV_QP_ACCESS_FLAGS, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY};
constexpr Masks kInit = kRights | for_all(IBV_QP_PKEY_INDEX | IBV_QP_PORT);
constexpr Masks kPeer = for_connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
constexpr Masks kResponding{IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER};
constexpr Masks kRetries{IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
constexpr Masks kWhileSending = kRights | for_all(IBV_QP_CUR_STATE | IBV_QP_RATE_LIMIT) | Masks{IBV_QP_MIN_RNR_TIMER};

// Any state may also go to RESET or ERR, with no attributes. Only a failed send leads to SQE.
constexpr std::array<Transition, 9> kTransitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, kInit, {}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {}, kInit},
    {IBV_QPS_INIT, IBV_QPS_RTR, kPeer | kResponding, kRights | for_all(IBV_QP_PKEY_INDEX)},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRetries | for_all(IBV_QP_SQ_PSN), kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_RTS, {}, kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_SQD, {}, for_all(IBV_QP_EN_SQD_ASYNC_NOTIFY)},
    {IBV_QPS_SQD, IBV_QPS_RTS, {}, kWhileSending},
    {IBV_QPS_SQD, IBV_QPS_SQD, {}, kInit | kRetries | kResponding | for_connected(IBV_QP_AV)},
    {IBV_QPS_SQE, IBV_QPS_RTS, {}, kWhileSending},
}};

// A client can put any bits in an enum, so they are read as a number until they have been checked.
template <class Enum>
uint32_t number_in(const Enum& field) {
  uint32_t number = 0;
  static_assert(sizeof field == sizeof number);
  std::memcpy(&number, &field, sizeof number);
  return number;
}

// An XRC QP has half of a connection. As in Linux, the attributes of the other half are ignored.
uint32_t ignored_attributes(const QueuePair& qp) {
  if (qp.service != wire::Service::kXrc) return 0;
  return qp.is_xrc_target() ? kRetries.rc & ~IBV_QP_TIMEOUT : kResponding.rc;
}

std::string state_name(uint32_t state) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < kNames.size() ? kNames[state] : "state " + std::to_string(state);
}

// As in "IBV_QP_AV | IBV_QP_RQ_PSN".
std::string attribute_names(uint32_t mask) {
  constexpr std::array kByBit{"STATE",
                              "CUR_STATE",
                              "EN_SQD_ASYNC_NOTIFY",
                              "ACCESS_FLAGS",
                              "PKEY_INDEX",
                              "PORT",
                              "QKEY",
                              "AV",
                              "PATH_MTU",
                              "TIMEOUT",
                              "RETRY_CNT",
                              "RNR_RETRY",
                              "RQ_PSN",
                              "MAX_QP_RD_ATOMIC",
                              "ALT_PATH",
                              "MIN_RNR_TIMER",
                              "SQ_PSN",
                              "MAX_DEST_RD_ATOMIC",
                              "PATH_MIG_STATE",
                              "CAP",
                              "DEST_QPN"};
  static_assert(IBV_QP_DEST_QPN == 1U << (kByBit.size() - 1));
  std::string names;
  for (uint32_t bit = 0; bit < 32; bit++) {
    if ((mask >> bit & 1) == 0) continue;
    names += names.empty() ? "" : " | ";
    names += bit < kByBit.size()              ? std::string("IBV_QP_") + kByBit[bit]
             : 1U << bit == IBV_QP_RATE_LIMIT ? "IBV_QP_RATE_LIMIT"
                                              : "bit " + std::to_string(bit);
  }
  return names;
}

// These two give the reason for a refusal, or nothing.
std::string check_transition(const QueuePair& qp, uint32_t to, uint32_t mask) {
  const auto found = std::ranges::find_if(
      kTransitions, [&](const Transition& transition) { return transition.from == qp.state() && transition.to == to; });
  const auto step = [&] { return "from " + state_name(qp.state()) + " to " + state_name(to); };
  if (found == kTransitions.end() && to != IBV_QPS_RESET && to != IBV_QPS_ERR) {
    return "a QP cannot go " + step() +
           (qp.state() == IBV_QPS_ERR ? "; take it to RESET first" : "; the order is RESET, INIT, RTR, RTS");
  }
  const Transition transition = found != kTransitions.end() ? *found : Transition{};
  const uint32_t required = transition.required.of(qp.service) & ~ignored_attributes(qp), missing = required & ~mask;
  const uint32_t extra = mask & ~(IBV_QP_STATE | required | transition.optional.of(qp.service));
  if (missing == 0 && extra == 0) return {};
  return std::string("to take this ") + name(qp.service) + " QP " + step() + ", the mask " +
         (missing != 0 ? "also needs " + attribute_names(missing) : "") + (missing != 0 && extra != 0 ? ", and " : "") +
         (extra != 0 ? "must not have " + attribute_names(extra) : "");
}

std::string check_values(const QueuePair& qp, const ibv_qp_attr& wanted, uint32_t mask, ibv_mtu port_mtu) {
  struct Range {
    uint32_t attribute;
    const char* field;
    uint32_t value, low, high;
    const char* remark = "";
  };
  for (const Range& range : {
           Range{IBV_QP_CUR_STATE, "cur_qp_state", number_in(wanted.cur_qp_state), qp.state(), qp.state()},
           Range{IBV_QP_PORT, "port_num", wanted.port_num, 1, 1},
           Range{IBV_QP_PKEY_INDEX, "pkey_index", wanted.pkey_index, 0, 0},
           Range{IBV_QP_PATH_MTU, "path_mtu", number_in(wanted.path_mtu), IBV_MTU_256, port_mtu,
                 " (an enum ibv_mtu, up to the port's active MTU)"},
           Range{IBV_QP_DEST_QPN, "dest_qp_num", wanted.dest_qp_num, 0, wire::kMask24},
           Range{IBV_QP_TIMEOUT, "timeout", wanted.timeout, 0, 31},
           Range{IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", wanted.min_rnr_timer, 0, 31},
           Range{IBV_QP_RETRY_CNT, "retry_cnt", wanted.retry_cnt, 0, 7},
           Range{IBV_QP_RNR_RETRY, "rnr_retry", wanted.rnr_retry, 0, 7},
           Range{IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", wanted.max_rd_atomic, 0, ipc::kMaxReadsAndAtomics},
           Range{IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", wanted.max_dest_rd_atomic, 0,
                 ipc::kMaxReadsAndAtomics},
           Range{wanted.rate_limit != 0 ? uint32_t{IBV_QP_RATE_LIMIT} : 0, "rate_limit", wanted.rate_limit,
                 ipc::kLeastRateLimit, UINT32_MAX, " (in kb/s), or 0 for none"},
       }) {
    if ((mask & range.attribute) == 0 || (range.value >= range.low && range.value <= range.high)) continue;
    return range.field + (" is " + std::to_string(range.value)) + ", but must be " +
           (range.low == range.high ? "" : "from " + std::to_string(range.low) + " to ") + std::to_string(range.high) +
           range.remark;
  }
  return {};
}

void reset(Runtime& runtime, QueuePair& qp, const ipc::ModifyQp& request) {
  release_shared(runtime, qp);
  abandon_copies(runtime, qp);
  runtime.peers.disconnect(qp);
  qp.sends().discard_up_to(request.sends_posted);
  qp.receives().discard_up_to(request.receives_posted);
  qp.attributes = {};
  qp.address = {};
  qp.outer_headers.set_source_port(0);
  qp.scratch->history.reading = {};
  qp.responder = {};
  qp.rate = {.limits = {.tenant = qp.rate.limits.tenant}};
  qp.requester = {.sending = request.sends_posted, .started = request.sends_posted};
}

wire::OuterHeaders outer_headers_for(const QueuePair& qp, wire::Route route) {
  route.source_port = wire::source_port_for(route.flow_label, qp.number, qp.peer());
  if (qp.congestion != nullptr) route.traffic_class = (route.traffic_class & ~wire::kEcnCongested) | wire::kEcnCapable;
  return wire::OuterHeaders(route);
}

// Whatever was posted in SQE is flushed. The message that failed may have been cut short.
void resume_sending(Runtime& runtime, QueuePair& qp) {
  flush(runtime, qp, qp.shape.send_depth);
  const uint64_t next = qp.requester.assigned;
  qp.requester = {.sending = qp.sends().completed(),
                  .started = qp.sends().completed(),
                  .unacknowledged = next,
                  .next = next,
                  .high = next,
                  .assigned = next};
}

}  // namespace

bool is_new_route(const QueuePair& qp, const Path& path) {
  const wire::OuterHeaders outer_headers = outer_headers_for(qp, path.route);
  return outer_headers.has_addresses_of(qp.outer_headers) &&
         (path.link != qp.link || !outer_headers.has_route_of(qp.outer_headers));
}

void set_path(QueuePair& qp, const Path& path) {
  const uint16_t port = qp.outer_headers.source_port();
  qp.link = path.link;
  qp.bth_template = {};
  qp.outer_headers = outer_headers_for(qp, path.route);
  // The path that it left may still be dead.
  if (port != 0 && port < wire::kLeastFirstPort) qp.outer_headers.set_source_port(port);
}

ModifyResult modify(Runtime& runtime, QueuePair& qp, const ipc::ModifyQp& request, const std::optional<Path>& path,
                    ibv_mtu port_mtu) {
  const ibv_qp_attr& wanted = request.attributes;
  const uint32_t mask = request.mask & ~ignored_attributes(qp);
  if (const uint32_t lacked = mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP)) {
    return {EOPNOTSUPP, attribute_names(lacked) + " is not supported"};
  }
  const ibv_qp_state from = qp.state();
  const uint32_t to = (mask & IBV_QP_STATE) != 0 ? number_in(wanted.qp_state) : uint32_t{from};
  if (std::string reason = check_transition(qp, to, mask); !reason.empty()) return {EINVAL, std::move(reason)};
  if (std::string reason = check_values(qp, wanted, mask, port_mtu); !reason.empty())
    return {EINVAL, std::move(reason)};

  Attributes::copy(qp.attributes, wanted, mask);
  qp.attributes.mtu_bytes = 1U << qp.mtu_shift();
  if ((mask & IBV_QP_AV) != 0) qp.address = wanted.ah_attr;
  qp.bth_template = {};
  if (path) set_path(qp, *path);
  if (path && qp.is_reliable()) runtime.peers.connect(qp, *path, runtime.recovery);
  if ((mask & IBV_QP_RQ_PSN) != 0) qp.responder.expected = wire::Psn(wanted.rq_psn);
  if (from == IBV_QPS_SQE && to == IBV_QPS_RTS) resume_sending(runtime, qp);
  if ((mask & IBV_QP_SQ_PSN) != 0) {
    RequesterState& state = qp.requester;
    state.unacknowledged = state.next = state.high = state.assigned = wire::Psn(wanted.sq_psn).value();
  }
  if (from != to) {
    qp.attributes.sq_draining = to == IBV_QPS_SQD ? 1 : 0;
    qp.attributes.en_sqd_async_notify = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 ? wanted.en_sqd_async_notify : 0;
  }
  if (to == IBV_QPS_RESET) reset(runtime, qp, request);
  RateLimits& limits = qp.rate.limits;
  if ((mask & IBV_QP_RATE_LIMIT) != 0) limits.kbps = wanted.rate_limit;
  review_limits(runtime, limits, to);
  if (to == IBV_QPS_ERR) enter_error(runtime, qp, Failure::kModified);
  if (qp.state() != IBV_QPS_ERR) qp.attributes.qp_state = static_cast<ibv_qp_state>(to);
  return {};
}

ibv_qp_attr query(const QueuePair& qp) {
  ibv_qp_attr attributes = qp.all_attributes();
  attributes.sq_psn = wire::Psn(qp.requester.assigned).value();
  attributes.rq_psn = qp.responder.expected.value();
  return attributes;
}

}  // namespace roced::transport
