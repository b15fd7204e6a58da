// How the type of a QP shows in a REQ and a REP. An XRC connection goes one way: its active side has the send QP.
#pragma once

#include <infiniband/verbs.h>

#include <utility>

#include "daemon/cm/mad.h"

namespace roced::cm {

inline void set_transport(Message& request, ibv_qp_type type) {
  request.transport = type == IBV_QPT_XRC_SEND ? kTransportExtended : type == IBV_QPT_UC ? kTransportUc : kTransportRc;
  if (type != IBV_QPT_XRC_SEND) return;
  request.extended_transport = kExtendedXrc;
  request.responder_resources = request.rnr_retry_count = request.srq = 0;
}

// The type of one side's QP, or nothing if we do not have the request's transport.
inline std::optional<ibv_qp_type> qp_type_for(const Message& request, bool passive) {
  if (request.transport == kTransportExtended && request.extended_transport == kExtendedXrc)
    return passive ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND;
  if (request.transport > kTransportUc || request.extended_transport != 0) return std::nullopt;
  return request.transport == kTransportUc ? IBV_QPT_UC : IBV_QPT_RC;
}

// Turns a REP as RC has it into XRC's.
inline void make_xrc_reply(Message& reply) {
  reply.eecn = std::exchange(reply.qpn, 0);
  reply.initiator_depth = reply.flow_control = 0;
  reply.srq = 1;
}

}  // namespace roced::cm
