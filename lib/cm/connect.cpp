// Making and ending connections.
#include <algorithm>

#include "lib/cm/qp.h"

using namespace roced;
using namespace roced::rdmacm;

namespace {

constexpr uint8_t kMostRetries = 7;

ipc::CmParameters with_private_data(const void* data, uint8_t size) {
  ipc::require(size <= ipc::kMaxPrivateData, EINVAL, "there is too much private data");
  ipc::CmParameters parameters{};
  parameters.private_bytes = data != nullptr ? size : 0;
  std::copy_n(static_cast<const uint8_t*>(data), parameters.private_bytes, parameters.private_data.begin());
  return parameters;
}

// `resources` and `depth` are what to use, as far as the device can, if the program leaves the choice to us.
ipc::CmParameters parameters_for(const Id& id, const rdma_conn_param* given, uint8_t resources, uint8_t depth) {
  ipc::require(id.qp != nullptr || given != nullptr || id.qp_type == IBV_QPT_UD, EINVAL, "there is no QP to connect");
  const rdma_conn_param wanted =
      given != nullptr
          ? *given
          : rdma_conn_param{nullptr, 0, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH, 0, kMostRetries, kMostRetries, 0, 0};
  const auto choose = [](uint8_t asked, uint8_t otherwise, uint8_t most) {
    ipc::require(asked == RDMA_MAX_RESP_RES || asked <= most, EINVAL,
                 "that is more outstanding READs than the device offers");
    return asked != RDMA_MAX_RESP_RES ? asked : std::min(otherwise, most);
  };
  ipc::CmParameters parameters = with_private_data(wanted.private_data, wanted.private_data_len);
  parameters.qpn = id.qp != nullptr ? id.qp->qp_num : wanted.qp_num;
  parameters.srq = id.qp != nullptr ? static_cast<uint8_t>(id.qp->srq != nullptr) : wanted.srq;
  if (id.qp_type == IBV_QPT_UD) return parameters;
  parameters.responder_resources = choose(wanted.responder_resources, resources, id.session.limits().max_qp_rd_atom);
  parameters.initiator_depth = choose(wanted.initiator_depth, depth, id.session.limits().max_qp_init_rd_atom);
  parameters.flow_control = wanted.flow_control;
  parameters.retry_count = wanted.retry_count;
  parameters.rnr_retry_count = wanted.rnr_retry_count;
  return parameters;
}

void accept_request(Id& id, rdma_conn_param* given) {
  if (id.handed_over) return ROCED_CM_ON_TWIN(id, rdma_accept, given);
  const ipc::CmParameters parameters =
      parameters_for(id, given, id.asked_responder_resources, id.asked_initiator_depth);
  if (id.qp_type != IBV_QPT_UD) {
    // Checked before the QP moves, so that the program can put it right and try again.
    constexpr size_t kReplyBytes = 196;
    ipc::require(parameters.private_bytes <= kReplyBytes, EINVAL, "there is too much private data");
    connect_qp(id, parameters.responder_resources, std::min(parameters.initiator_depth, id.most_reads));
  }
  try {
    id.session.call(ipc::CmAccept{{}, id.handle, parameters});
  } catch (const ipc::Error&) {
    if (id.qp_type != IBV_QPT_UD) fail_qp(id);
    throw;
  }
}

int reject_request(Id& id, const void* data, uint8_t size, bool for_ece) {
  return status_of([&] {
    if (id.handed_over && for_ece) return ROCED_CM_ON_TWIN(id, rdma_reject_ece, data, size);
    if (id.handed_over) return ROCED_CM_ON_TWIN(id, rdma_reject, data, size);
    id.session.call(ipc::CmReject{{}, id.handle, for_ece ? 1U : 0U, with_private_data(data, size)});
  });
}

}  // namespace

ROCED_EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* given) {
  ROCED_CM_FORWARD(rdma_connect, id, given);
  ROCED_CM_MAY_FAIL(rdma_connect, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    self.start([&] {
      if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_connect, given);
      self.session.call(
          ipc::CmConnect{{}, self.handle, parameters_for(self, given, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH)});
    });
  });
}

// Nothing answers the reply to a UD lookup.
ROCED_EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* given) {
  ROCED_CM_FORWARD(rdma_accept, id, given);
  ROCED_CM_MAY_FAIL(rdma_accept, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.qp_type == IBV_QPT_UD) return accept_request(self, given);
    self.start([&] { accept_request(self, given); });
  });
}

ROCED_EXPORT int rdma_reject(rdma_cm_id* id, const void* data, uint8_t size) {
  ROCED_CM_FORWARD(rdma_reject, id, data, size);
  ROCED_CM_MAY_FAIL(rdma_reject, id, -1);
  return reject_request(Id::of(id), data, size, false);
}

ROCED_EXPORT int rdma_reject_ece(rdma_cm_id* id, const void* data, uint8_t size) {
  ROCED_CM_FORWARD(rdma_reject_ece, id, data, size);
  ROCED_CM_MAY_FAIL(rdma_reject, id, -1);
  return reject_request(Id::of(id), data, size, true);
}

ROCED_EXPORT int rdma_establish(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_establish, id);
  ROCED_CM_MAY_FAIL(rdma_establish, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_establish);
    ipc::require(self.qp == nullptr, EINVAL, "an id with a QP of its own establishes its connection by itself");
    self.session.call(ipc::CmEstablish{{}, self.handle});
  });
}

ROCED_EXPORT int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  ROCED_CM_FORWARD(rdma_notify, id, event);
  ROCED_CM_MAY_FAIL(rdma_notify, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_notify, event);
    self.session.call(ipc::CmNotify{{}, self.handle, event});
  });
}

ROCED_EXPORT int rdma_disconnect(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_disconnect, id);
  ROCED_CM_MAY_FAIL(rdma_disconnect, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return self.start([&] { ROCED_CM_ON_TWIN(self, rdma_disconnect); });
    const bool waits = self.synchronous != 0;
    fail_qp(self);
    if (self.session.call(ipc::CmDisconnect{{}, self.handle}).event_follows != 0 && waits) self.complete();
  });
}
