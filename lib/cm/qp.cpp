// The QP and SRQ that a program asks an id to make and to steer.
#include "lib/cm/qp.h"

#include <rdma/rdma_verbs.h>

namespace roced::rdmacm {
namespace {

ipc::CmQpAttributes attributes_for(Id& id, ibv_qp_state state) {
  return id.session.call(ipc::CmQueryQp{{}, id.handle, state});
}

void modify(ibv_qp* qp, ipc::CmQpAttributes change) {
  const Uncancellable whole;
  check_verb(ibv_modify_qp(qp, &change.attributes, static_cast<int>(change.mask)), "ibv_modify_qp");
}

void destroy_cqs(Id& id) {
  if (id.recv_cq != nullptr) ibv_destroy_cq(id.recv_cq);
  if (id.send_cq != nullptr && id.send_cq != id.recv_cq) ibv_destroy_cq(id.send_cq);
  if (id.recv_cq_channel != nullptr) ibv_destroy_comp_channel(id.recv_cq_channel);
  if (id.send_cq_channel != nullptr && id.send_cq_channel != id.recv_cq_channel) {
    ibv_destroy_comp_channel(id.send_cq_channel);
  }
  id.recv_cq = id.send_cq = nullptr;
  id.recv_cq_channel = id.send_cq_channel = nullptr;
}

ibv_cq* ensure_cq(Id& id, ibv_cq*& cq, ibv_comp_channel*& channel, uint32_t depth) {
  if (cq != nullptr || depth == 0) return cq;
  channel = ibv_create_comp_channel(id.verbs);
  if (channel != nullptr)
    cq = ibv_create_cq(id.verbs, static_cast<int>(depth), static_cast<rdma_cm_id*>(&id), channel, 0);
  if (cq == nullptr) ipc::throw_errno("making a CQ");
  return cq;
}

ibv_qp* create_our_qp(Id& id, ibv_qp_init_attr_ex& wanted) {
  std::unique_ptr<ibv_qp, int (*)(ibv_qp*)> qp(ibv_create_qp_ex(id.verbs, &wanted), ibv_destroy_qp);
  if (!qp) ipc::throw_errno("ibv_create_qp");
  modify(qp.get(), attributes_for(id, IBV_QPS_INIT));
  if (id.qp_type == IBV_QPT_UD) {
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) modify(qp.get(), attributes_for(id, state));
  }
  return qp.release();
}

// The CQs are ours even on a real device, because <rdma/rdma_verbs.h> insists that their context is the id.
void create_qp(Id& id, ibv_qp_init_attr_ex& wanted) {
  ipc::require(id.qp == nullptr && id.verbs != nullptr, EINVAL, "the id has a QP already, or no device yet");
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id.pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  ipc::require(wanted.pd->context == id.verbs, EINVAL, "the PD is not on the id's device");
  ipc::require((id.send_cq == nullptr || wanted.send_cq == nullptr || id.send_cq == wanted.send_cq) &&
                   (id.recv_cq == nullptr || wanted.recv_cq == nullptr || id.recv_cq == wanted.recv_cq),
               EINVAL, "the id has other CQs");
  if (wanted.srq == nullptr) wanted.srq = id.srq;
  const bool sends = wanted.qp_type != IBV_QPT_XRC_RECV, receives = sends && wanted.qp_type != IBV_QPT_XRC_SEND;
  if (!sends && ((wanted.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0 || wanted.xrcd == nullptr)) {
    wanted.xrcd = id.session.xrc_domain(id.verbs);
    wanted.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
  }
  const bool had_cqs = id.send_cq != nullptr || id.recv_cq != nullptr;
  const ibv_qp_init_attr_ex before = wanted;
  try {
    if (sends && wanted.send_cq == nullptr)
      wanted.send_cq = ensure_cq(id, id.send_cq, id.send_cq_channel, wanted.cap.max_send_wr);
    if (receives && wanted.recv_cq == nullptr)
      wanted.recv_cq = ensure_cq(id, id.recv_cq, id.recv_cq_channel, wanted.cap.max_recv_wr);
    if (id.handed_over) ROCED_CM_ON_TWIN(id, rdma_create_qp_ex, &wanted);
    id.qp = id.handed_over ? id.twin->qp : create_our_qp(id, wanted);
    id.pd = wanted.pd;
  } catch (const ipc::Error&) {
    if (!had_cqs) destroy_cqs(id);
    wanted = before;
    throw;
  }
}

// An XRC SRQ has a domain and a CQ of its own.
void create_srq(Id& id, ibv_srq_init_attr_ex& wanted) {
  ipc::require(id.verbs != nullptr && id.srq == nullptr, EINVAL, "the id has an SRQ already, or no device yet");
  if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0) wanted.srq_type = IBV_SRQT_BASIC;
  if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id.pd;
  wanted.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
  const bool had_cqs = id.send_cq != nullptr || id.recv_cq != nullptr;
  const ibv_srq_init_attr_ex before = wanted;
  try {
    if (wanted.srq_type == IBV_SRQT_XRC) {
      if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_XRCD) == 0 || wanted.xrcd == nullptr)
        wanted.xrcd = id.session.xrc_domain(id.verbs);
      if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0 || wanted.cq == nullptr)
        wanted.cq = ensure_cq(id, id.recv_cq, id.recv_cq_channel, wanted.attr.max_wr);
      wanted.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    }
    id.srq = ibv_create_srq_ex(id.verbs, &wanted);
    if (id.srq == nullptr) ipc::throw_errno("ibv_create_srq");
    id.pd = wanted.pd;
  } catch (const ipc::Error&) {
    if (!had_cqs) destroy_cqs(id);
    wanted = before;
    throw;
  }
}

}  // namespace

// INIT comes again because only now is it known what the peer may do.
void connect_qp(Id& id, std::optional<uint8_t> responder_resources, std::optional<uint8_t> initiator_depth) {
  if (id.qp == nullptr) return;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ipc::CmQpAttributes change = attributes_for(id, state);
    ibv_qp_attr& attributes = change.attributes;
    attributes.max_dest_rd_atomic = responder_resources.value_or(attributes.max_dest_rd_atomic);
    attributes.max_rd_atomic = initiator_depth.value_or(attributes.max_rd_atomic);
    modify(id.qp, change);
  }
}

void fail_qp(const Id& id) {
  if (id.qp == nullptr) return;
  const Uncancellable whole;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ibv_modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

}  // namespace roced::rdmacm

using namespace roced;
using namespace roced::rdmacm;

ROCED_EXPORT int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  ROCED_CM_FORWARD(rdma_init_qp_attr, id, attributes, mask);
  ROCED_CM_MAY_FAIL(rdma_init_qp_attr, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_init_qp_attr, attributes, mask);
    const ipc::CmQpAttributes change = attributes_for(self, attributes->qp_state);
    *attributes = change.attributes;
    *mask = static_cast<int>(change.mask);
  });
}

ROCED_EXPORT int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* wanted) {
  ROCED_CM_FORWARD(rdma_create_qp_ex, id, wanted);
  ROCED_CM_MAY_FAIL(rdma_create_qp, id, -1);
  return status_of([&] { create_qp(Id::of(id), *wanted); });
}

// The extended attributes begin with the plain ones.
ROCED_EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ROCED_CM_FORWARD(rdma_create_qp, id, pd, wanted);
  ROCED_CM_MAY_FAIL(rdma_create_qp, id, -1);
  constexpr size_t kCommon = offsetof(ibv_qp_init_attr_ex, comp_mask);
  ibv_qp_init_attr_ex extended{};
  std::memcpy(&extended, wanted, kCommon);
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = pd;
  const int status = status_of([&] { create_qp(Id::of(id), extended); });
  std::memcpy(wanted, &extended, kCommon);
  return status;
}

ROCED_EXPORT void rdma_destroy_qp(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_destroy_qp, id);
  const InCall in_call;
  Id& self = Id::of(id);
  if (self.twin != nullptr) self.twin->qp = nullptr;
  if (ibv_qp* qp = std::exchange(self.qp, nullptr)) ibv_destroy_qp(qp);
  if (self.srq == nullptr || self.qp_type != IBV_QPT_XRC_RECV) destroy_cqs(self);  // or else the SRQ has the CQ
}

ROCED_EXPORT int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* wanted) {
  ROCED_CM_FORWARD(rdma_create_srq_ex, id, wanted);
  ROCED_CM_MAY_FAIL(rdma_create_srq, id, -1);
  return status_of([&] { create_srq(Id::of(id), *wanted); });
}

ROCED_EXPORT int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* wanted) {
  ROCED_CM_FORWARD(rdma_create_srq, id, pd, wanted);
  ROCED_CM_MAY_FAIL(rdma_create_srq, id, -1);
  ibv_srq_init_attr_ex extended{};
  extended.srq_context = wanted->srq_context;
  extended.attr = wanted->attr;
  extended.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
  extended.srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
  extended.pd = pd;
  const int status = rdma_create_srq_ex(id, &extended);
  wanted->attr = extended.attr;
  return status;
}

ROCED_EXPORT void rdma_destroy_srq(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_destroy_srq, id);
  const InCall in_call;
  if (ibv_srq* srq = std::exchange(id->srq, nullptr)) ibv_destroy_srq(srq);
  if (id->qp == nullptr) destroy_cqs(Id::of(id));
}
