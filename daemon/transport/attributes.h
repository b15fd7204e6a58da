#pragma once

#include <infiniband/verbs.h>

namespace roced::transport {

// The fields of ibv_qp_attr that a QP needs as it runs, in a fifth of the room.
struct Attributes {
  // Copies those that `mask` names, apart from the state and the PSNs, between this and an ibv_qp_attr.
  template <class To, class From>
  static void copy(To& to, const From& from, uint32_t mask) {
    const auto field = [mask](uint32_t bit, auto& target, const auto& source) {
      if ((mask & bit) != 0) target = source;
    };
    field(IBV_QP_PATH_MTU, to.path_mtu, from.path_mtu);
    field(IBV_QP_ACCESS_FLAGS, to.qp_access_flags, from.qp_access_flags);
    field(IBV_QP_QKEY, to.qkey, from.qkey);
    field(IBV_QP_DEST_QPN, to.dest_qp_num, from.dest_qp_num);
    field(IBV_QP_PORT, to.port_num, from.port_num);
    field(IBV_QP_TIMEOUT, to.timeout, from.timeout);
    field(IBV_QP_RETRY_CNT, to.retry_cnt, from.retry_cnt);
    field(IBV_QP_RNR_RETRY, to.rnr_retry, from.rnr_retry);
    field(IBV_QP_MIN_RNR_TIMER, to.min_rnr_timer, from.min_rnr_timer);
    field(IBV_QP_MAX_QP_RD_ATOMIC, to.max_rd_atomic, from.max_rd_atomic);
    field(IBV_QP_MAX_DEST_RD_ATOMIC, to.max_dest_rd_atomic, from.max_dest_rd_atomic);
  }

  operator ibv_qp_attr() const {
    ibv_qp_attr all{};
    copy(all, *this, UINT32_MAX);
    all.qp_state = all.cur_qp_state = qp_state;
    all.sq_draining = sq_draining;
    all.en_sqd_async_notify = en_sqd_async_notify;
    return all;
  }

  ibv_qp_state qp_state = IBV_QPS_RESET;
  ibv_mtu path_mtu{};
  uint32_t qp_access_flags = 0, dest_qp_num = 0, qkey = 0;
  uint16_t mtu_bytes = 0;
  uint8_t timeout = 0, retry_cnt = 0, rnr_retry = 0, min_rnr_timer = 0, max_rd_atomic = 0, max_dest_rd_atomic = 0;
  uint8_t port_num = 0, sq_draining = 0, en_sqd_async_notify = 0;
};

}  // namespace roced::transport
