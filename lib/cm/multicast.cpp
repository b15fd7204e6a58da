#include "lib/cm/multicast.h"

#include <algorithm>
#include <bit>

#include "lib/cm/addresses.h"

namespace roced::rdmacm {
namespace {

void join_group(Id& id, rdma_cm_join_mc_attr_ex& wanted, void* context) {
  if (id.handed_over) return ROCED_CM_ON_TWIN(id, rdma_join_multicast_ex, &wanted, context);
  const ipc::CmIp group = address_from(wanted.addr).ip;
  const std::lock_guard lock(id.session.mutex);
  id.session.call(ipc::CmJoin{{}, id.handle, group});
  id.memberships.push_front({group, context, wanted.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER});
}

}  // namespace

bool finish_join(Id& id, const ipc::CmNextEvent& next, rdma_cm_event& event) {
  const auto membership = std::find_if(id.memberships.rbegin(), id.memberships.rend(), [&](const Membership& one) {
    return one.group == next.event.group && !one.announced;
  });
  if (membership == id.memberships.rend()) return false;
  membership->announced = true;
  event.param.ud = {membership->context, 0, ah_attributes(next.route, membership->group), next.event.parameters.qpn,
                    next.event.qkey};
  if (id.qp == nullptr || membership->send_only) return true;
  const auto gid = std::bit_cast<ibv_gid>(membership->group);
  const int error = ibv_attach_mcast(id.qp, &gid, 0);
  membership->attached = error == 0;
  if (error != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  event.status = -error;
  return true;
}

void detach(const Id& id, const Membership& membership) {
  const auto gid = std::bit_cast<ibv_gid>(membership.group);
  if (membership.attached && id.qp != nullptr) ibv_detach_mcast(id.qp, &gid, 0);
}

}  // namespace roced::rdmacm

using namespace roced;
using namespace roced::rdmacm;

ROCED_EXPORT int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* wanted, void* context) {
  ROCED_CM_FORWARD(rdma_join_multicast_ex, id, wanted, context);
  ROCED_CM_MAY_FAIL(rdma_join_multicast, id, -1);
  return status_of([&] {
    constexpr uint32_t kFields = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    ipc::require(wanted->comp_mask < RDMA_CM_JOIN_MC_ATTR_RESERVED, ENOTSUP, "comp_mask has an unknown bit");
    ipc::require(wanted->comp_mask == kFields && wanted->join_flags < RDMA_MC_JOIN_FLAG_RESERVED, EINVAL,
                 "a join needs an address and valid flags");
    Id::of(id).start([&] { join_group(Id::of(id), *wanted, context); });
  });
}

ROCED_EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* context) {
  ROCED_CM_FORWARD(rdma_join_multicast, id, address, context);
  ROCED_CM_MAY_FAIL(rdma_join_multicast, id, -1);
  rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                 RDMA_MC_JOIN_FLAG_FULLMEMBER, address};
  return rdma_join_multicast_ex(id, &wanted, context);
}

ROCED_EXPORT int rdma_leave_multicast(rdma_cm_id* id, sockaddr* address) {
  ROCED_CM_FORWARD(rdma_leave_multicast, id, address);
  ROCED_CM_MAY_FAIL(rdma_leave_multicast, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_leave_multicast, address);
    const Uncancellable whole;
    const std::lock_guard lock(self.session.mutex);
    const auto membership = std::ranges::find(self.memberships, address_from(address).ip, &Membership::group);
    ipc::require(membership != self.memberships.end(), EADDRNOTAVAIL, "the id is not in that group");
    detach(self, *membership);
    if (!membership->announced) {
      self.events().settle(self.session.call_if_there(ipc::CmLeave{{}, self.handle, membership->group}));
    }
    self.memberships.erase(membership);
  });
}
