// QPs of any type, with or without an SRQ, for the layer in verbs.h.
#pragma once

#include "tests/support/verbs.h"

namespace roced::test {

constexpr uint32_t kQkey = 0x11223344;
constexpr size_t kGrh = 40;

inline Qp make_qp(ibv_pd* pd, ibv_qp_type type, ibv_srq* srq = nullptr, ibv_cq* cq = nullptr) {
  const auto queue = [&] { return cq != nullptr ? cq : ibv_create_cq(pd->context, 256, nullptr, nullptr, 0); };
  ibv_qp_init_attr wanted{nullptr, queue(), queue(), srq, {256, 256, 4, 4, 256}, type, 0};
  ibv_qp* qp = ibv_create_qp(pd, &wanted);
  REQUIRE(qp != nullptr);
  return Qp(qp);
}

inline ibv_ah_attr route_to(const ibv_gid& gid, uint8_t gid_index = 0) {
  return {{gid, 0, gid_index, 64, 0}, 0, 0, 0, 0, 1, 1};
}

inline ibv_gid gid_of(ibv_context* context, int index = 0) {
  ibv_gid gid{};
  REQUIRE(ibv_query_gid(context, 1, index, &gid) == 0);
  return gid;
}

inline ibv_ah* make_address(ibv_pd* pd, const ibv_gid& gid, uint8_t gid_index = 0) {
  ibv_ah_attr route = route_to(gid, gid_index);
  ibv_ah* address = ibv_create_ah(pd, &route);
  REQUIRE(address != nullptr);
  return address;
}

// Brings a UD QP, or a UC QP with a peer, from RESET to RTS.
inline void start_unreliable(const Qp& qp, const Qp* peer = nullptr) {
  ibv_qp_attr to{};
  to.port_num = 1;
  to.qkey = kQkey;
  to.qp_access_flags = kRemoteWrite;
  to.path_mtu = IBV_MTU_1024;
  if (peer != nullptr) {
    to.dest_qp_num = peer->qp->qp_num;
    to.ah_attr = route_to(gid_of(peer->qp->context));
  }
  const auto step = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    REQUIRE(ibv_modify_qp(qp.qp, &to, mask | IBV_QP_STATE) == 0);
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (peer != nullptr ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
  step(IBV_QPS_RTR, peer != nullptr ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

inline Qp make_datagram_qp(ibv_pd* pd, ibv_srq* srq = nullptr, ibv_cq* cq = nullptr) {
  const Qp qp = make_qp(pd, IBV_QPT_UD, srq, cq);
  start_unreliable(qp);
  return qp;
}

// Gives the status of the send.
inline ibv_wc_status send_to(const Qp& from, ibv_ah* address, uint32_t qpn, const ibv_sge& data,
                             uint32_t qkey = kQkey) {
  ibv_send_wr wr{};
  wr.opcode = IBV_WR_SEND;
  wr.wr.ud = {address, qpn, qkey};
  REQUIRE(from.post(wr, {data}) == 0);
  return from.sent().status;
}

}  // namespace roced::test
