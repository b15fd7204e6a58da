#include "daemon/cm/qp_attributes.h"

#include "ipc/support/error.h"

namespace roced::cm {
namespace {

uint8_t within_device(uint8_t reads) { return std::min<uint32_t>(reads, ipc::kMaxReadsAndAtomics); }

uint32_t for_init(ibv_qp_attr& out, ibv_qp_type type, const Connection* connection) {
  out.port_num = 1;
  if (type == IBV_QPT_UD) {
    out.qkey = RDMA_UDP_QKEY;
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  }
  if (connection != nullptr) out.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (connection != nullptr && connection->responder_resources > 0) {
    out.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

uint32_t for_rtr(ibv_qp_attr& out, const Connection& connection, const Device& device) {
  const PeerPath& peer_path = connection.peer_path;
  const std::optional<uint8_t> gid_index = device.index_of(peer_path.local);
  if (!gid_index) throw ipc::Error(EADDRNOTAVAIL, "the device no longer has the connection's address");
  out.ah_attr.grh = {std::bit_cast<ibv_gid>(peer_path.remote), peer_path.flow_label, *gid_index, peer_path.hop_limit,
                     peer_path.traffic_class};
  out.ah_attr.sl = peer_path.service_level;
  out.ah_attr.is_global = 1;
  out.ah_attr.port_num = 1;
  out.path_mtu = static_cast<ibv_mtu>(connection.mtu);
  out.dest_qp_num = connection.remote_qpn;
  out.rq_psn = connection.receive_psn;
  constexpr uint32_t kConnected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (connection.type == IBV_QPT_UC) return kConnected;
  out.max_dest_rd_atomic = within_device(connection.responder_resources);
  return kConnected | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

uint32_t for_rts(ibv_qp_attr& out, const Connection& connection) {
  out.sq_psn = connection.send_psn;
  if (connection.type == IBV_QPT_UC) return IBV_QP_SQ_PSN;
  out.timeout = connection.ack_timeout;
  out.retry_cnt = connection.retry_count;
  out.rnr_retry = connection.rnr_retry_count;
  out.max_rd_atomic = within_device(connection.initiator_depth);
  return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

}  // namespace

ipc::CmQpAttributes qp_attributes(uint32_t state, ibv_qp_type type, const Connection* connection,
                                  const Device& device) {
  const bool past_init = state == IBV_QPS_RTR || state == IBV_QPS_RTS;
  // As on Linux, an id with no connection answers for any state, with what it has.
  const bool unconnected = type == IBV_QPT_UD || connection == nullptr;
  ipc::require(past_init || state == IBV_QPS_INIT || (unconnected && state <= IBV_QPS_ERR), EINVAL,
               "the state must be INIT, RTR or RTS");
  ipc::CmQpAttributes result;
  std::memset(&result, 0, sizeof result);
  ibv_qp_attr& out = result.attributes;
  out.qp_state = static_cast<ibv_qp_state>(state);
  if (type == IBV_QPT_UD && past_init) {
    result.mask = state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
  } else if (connection == nullptr || !past_init) {
    result.mask = for_init(out, type, connection);
  } else if (!connection->knows_peer) {
    throw ipc::Error(EINVAL, "the id has not heard from a peer yet");
  } else {
    result.mask = state == IBV_QPS_RTR ? for_rtr(out, *connection, device) : for_rts(out, *connection);
  }
  result.mask |= IBV_QP_STATE;
  return result;
}

}  // namespace roced::cm
