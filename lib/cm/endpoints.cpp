// The short way to a synchronous id.
#include <rdma/rdma_verbs.h>

#include "lib/cm/events.h"

using namespace roced;
using namespace roced::rdmacm;

namespace {

constexpr int kResolveMs = 2000;

// InfiniBand addresses and paths.
bool only_for_real_devices(const rdma_addrinfo& info) {
  return info.ai_family == AF_IB || info.ai_route_len != 0 || info.ai_connect_len != 0;
}

void prepare_endpoint(Id& id, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  if (wanted != nullptr) wanted->qp_type = id.qp_type;
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    check_status(rdma_bind_addr(&id, info.ai_src_addr), "rdma_bind_addr");
    id.request_pd = pd;
    if (pd != nullptr) id.pd = pd;
    if (wanted != nullptr) id.request_qp = *wanted;
    return;
  }
  check_status(rdma_resolve_addr(&id, info.ai_src_addr, info.ai_dst_addr, kResolveMs), "rdma_resolve_addr");
  check_status(rdma_resolve_route(&id, kResolveMs), "rdma_resolve_route");
  if (wanted != nullptr) check_status(rdma_create_qp(&id, pd, wanted), "rdma_create_qp");
}

Id& take_next_request(Id& listener) {
  ipc::require(listener.synchronous != 0, EINVAL, "the listener is not synchronous");
  listener.drop_event();
  Event& event = next_event(listener.events());
  if (event.event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    listener.event = &event;
    throw ipc::Error(event.status < 0 ? -event.status : EINVAL, rdma_event_str(event.event));
  }
  Id& id = Id::of(event.id);
  pass_to(event, id);
  id.event = &event;
  if (std::optional<ibv_qp_init_attr> wanted = listener.request_qp;
      wanted && rdma_create_qp(&id, listener.request_pd, &*wanted) != 0) {
    const int error = errno;
    id.destroy();
    throw ipc::Error(error, "the request's QP could not be made");
  }
  return id;
}

}  // namespace

ROCED_EXPORT int rdma_create_ep(rdma_cm_id** out, rdma_addrinfo* info, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ROCED_CM_MAY_FAIL(rdma_create_ep, nullptr, -1);
  const SessionOrSystem ours(!only_for_real_devices(*info));
  if (ours.session == nullptr) return ours.from_system(ROCED_CM_SYSTEM(rdma_create_ep, out, info, pd, wanted));
  return status_of([&] {
    const auto space = static_cast<rdma_port_space>(info->ai_port_space);
    Id& id = Id::create(*ours.session, nullptr, space,
                        info->ai_qp_type != 0 ? static_cast<ibv_qp_type>(info->ai_qp_type) : usual_qp_type(space));
    try {
      prepare_endpoint(id, *info, pd, wanted);
    } catch (const ipc::Error&) {
      id.destroy();
      throw;
    }
    *out = &id;
  });
}

ROCED_EXPORT int rdma_get_request(rdma_cm_id* listener, rdma_cm_id** id) {
  ROCED_CM_FORWARD(rdma_get_request, listener, id);
  ROCED_CM_MAY_FAIL(rdma_get_request, listener, -1);
  return status_of([&] { *id = &take_next_request(Id::of(listener)); });
}

ROCED_EXPORT void rdma_destroy_ep(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_destroy_ep, id);
  const InCall in_call;
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}
