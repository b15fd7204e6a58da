// Calls that came after rdma-core 44, whose headers we may be built with. The program's own library would send them to
// the kernel, through a channel that is ours.
#include "lib/cm/id.h"

using namespace roced;
using namespace roced::rdmacm;

namespace {

template <class... Arguments>
int for_real_devices(const char* name, rdma_cm_id* id, Arguments... arguments) {
  const auto system = reinterpret_cast<int (*)(rdma_cm_id*, Arguments...)>(system_symbol_if_any(name));
  if (is_ours(id) || system == nullptr) return lib::fail(EOPNOTSUPP, -1);
  const InSystem asking;
  return system(id, arguments...);
}

}  // namespace

ROCED_EXPORT int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service,
                                       const rdma_addrinfo* hints) {
  return for_real_devices("rdma_resolve_addrinfo", id, node, service, hints);
}

ROCED_EXPORT int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** info) {
  return for_real_devices("rdma_query_addrinfo", id, info);
}

ROCED_EXPORT int rdma_write_cm_event(rdma_cm_id* id, rdma_cm_event_type event, int status, uint64_t argument) {
  return for_real_devices("rdma_write_cm_event", id, event, status, argument);
}
