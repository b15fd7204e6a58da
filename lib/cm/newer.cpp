// Calls that came after rdma-core 44, whose headers we may be built with.
#include <netdb.h>

#include <bit>

#include "lib/cm/id.h"

using namespace roced;
using namespace roced::rdmacm;

namespace {

constexpr int kAskSubnetAdministrator = 0x10;  // RAI_SA

// A request that came to a real device is the only kind of our ids that the daemon does not know.
bool is_in_daemon(rdma_cm_id* id) { return is_ours(id) && Id::of(id).handle != 0; }

template <class... Arguments>
void call_system(const char* name, rdma_cm_id* id, Arguments... arguments) {
  const auto system = reinterpret_cast<int (*)(rdma_cm_id*, Arguments...)>(system_symbol_if_any(name));
  if (system == nullptr) throw ipc::Error(EOPNOTSUPP, "the system's librdmacm is too old for this call");
  const InSystem asking;
  check_status(system(is_ours(id) ? Id::of(id).twin : id, arguments...), name);
}

AddressInfo look_up(const char* node, const char* service, const rdma_addrinfo* hints) {
  ipc::require(hints == nullptr || (hints->ai_flags & kAskSubnetAdministrator) == 0, EOPNOTSUPP,
               "RoCE has no subnet administrator to ask");
  rdma_addrinfo* found = nullptr;
  const int status = rdma_getaddrinfo(node, service, hints, &found);
  if (status == -1 || status == EAI_SYSTEM) ipc::throw_errno("rdma_getaddrinfo");
  if (status != 0) throw ipc::Error(status == EAI_AGAIN ? EAGAIN : ENXIO, gai_strerror(status));
  return AddressInfo(found);
}

void resolve_name(rdma_cm_id* id, const char* node, const char* service, const rdma_addrinfo* hints) {
  if (!is_in_daemon(id)) return call_system("rdma_resolve_addrinfo", id, node, service, hints);
  Id& self = Id::of(id);
  AddressInfo found = look_up(node, service, hints);
  // Under the lock, since the event may reach another thread before the answer is stored.
  const std::lock_guard lock(self.session.mutex);
  ipc::require(!self.address_info, EBUSY, "take the last answer with rdma_query_addrinfo first");
  self.session.call(ipc::CmRaise{{}, self.handle, ipc::kAddressInfoResolved, 0, {}});
  self.address_info = std::move(found);
}

}  // namespace

ROCED_EXPORT int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service,
                                       const rdma_addrinfo* hints) {
  ROCED_CM_MAY_FAIL(rdma_resolve_addrinfo, id, -1);
  if (id == nullptr) return lib::fail(EINVAL, -1);
  const auto resolve = [&] { resolve_name(id, node, service, hints); };
  return status_of([&] { is_ours(id) ? Id::of(id).start(resolve) : resolve(); });
}

ROCED_EXPORT int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** info) {
  ROCED_CM_MAY_FAIL(rdma_query_addrinfo, id, -1);
  if (id == nullptr || info == nullptr) return lib::fail(EINVAL, -1);
  return status_of([&] {
    if (!is_in_daemon(id)) return call_system("rdma_query_addrinfo", id, info);
    Id& self = Id::of(id);
    const std::lock_guard lock(self.session.mutex);
    ipc::require(self.address_info != nullptr, ENOENT, "the id has no answer of rdma_resolve_addrinfo");
    *info = self.address_info.release();
  });
}

ROCED_EXPORT int rdma_write_cm_event(rdma_cm_id* id, rdma_cm_event_type event, int status, uint64_t argument) {
  ROCED_CM_MAY_FAIL(rdma_write_cm_event, id, -1);
  if (id == nullptr) return lib::fail(EINVAL, -1);
  return status_of([&] {
    if (!is_in_daemon(id)) return call_system("rdma_write_cm_event", id, event, status, argument);
    // Older headers do not have the value in their enum.
    const auto type = std::bit_cast<uint32_t>(event);
    ipc::require(type == ipc::kUserEvent, EINVAL, "only RDMA_CM_EVENT_USER can be written");
    const Id& self = Id::of(id);
    self.session.call(ipc::CmRaise{{}, self.handle, type, status, std::bit_cast<ipc::CmArgument>(argument)});
  });
}
