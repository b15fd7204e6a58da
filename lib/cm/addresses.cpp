// Binding, listening and resolving: the calls that decide whether an id is ours or a real device's.
#include "lib/cm/addresses.h"

#include <algorithm>
#include <bit>

#include "lib/cm/id.h"

namespace roced::rdmacm {
namespace {

constexpr ipc::CmIp kAnyIpv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 0, 0, 0, 0};
constexpr size_t kIpv4Offset = 12;

bool is_ip(const sockaddr* address) { return address->sa_family == AF_INET || address->sa_family == AF_INET6; }

void store(sockaddr_storage& out, const ipc::CmAddress& address, bool ipv6_names) {
  if (!ipv6_names && std::equal(kAnyIpv4.begin(), kAnyIpv4.begin() + kIpv4Offset, address.ip.begin())) {
    sockaddr_in ipv4{AF_INET, htons(address.port), {}, {}};
    std::memcpy(&ipv4.sin_addr, &address.ip[kIpv4Offset], sizeof ipv4.sin_addr);
    std::memcpy(&out, &ipv4, sizeof ipv4);
  } else {
    const sockaddr_in6 ipv6{AF_INET6, htons(address.port), 0, std::bit_cast<in6_addr>(address.ip), address.scope};
    std::memcpy(&out, &ipv6, sizeof ipv6);
  }
}

// Lets the system's library try what ours could not do. If it fails too, the id is as it was.
template <class Call>
void hand_over(Id& id, Call call) {
  const std::lock_guard lock(id.session.mutex);
  id.handed_over = true;
  try {
    call();
    id.mirror_twin();
  } catch (const ipc::Error&) {
    id.destroy_twin();
    throw;
  }
}

void bind_id(Id& id, sockaddr* address) {
  ipc::require(address != nullptr, EINVAL, "there is no address");
  ipc::require(!id.handed_over, EINVAL, "the id is already bound");
  try {
    const ipc::CmRoute route = id.session.call(ipc::CmBind{{}, id.handle, address_from(address)});
    id.ipv6_names = address->sa_family == AF_INET6;
    id.bound = true;
    id.learn(route);
  } catch (const ipc::Error& error) {
    const bool foreign = error.code() == ipc::kForeignAddress;
    if (id.bound || (!foreign && error.code() != EAFNOSUPPORT)) throw;
    if (!id.make_twin()) throw ipc::Error(foreign ? EADDRNOTAVAIL : EAFNOSUPPORT, error.what());
    hand_over(id, [&] { ROCED_CM_ON_TWIN(id, rdma_bind_addr, address); });
  }
}

// Returns false if a real device should be tried.
bool resolve_here(Id& id, const sockaddr* destination, int timeout_ms, bool probe) {
  if (probe && !is_ip(destination)) return false;
  // Under the lock, since the event may reach another thread before the reply is stored.
  const std::lock_guard lock(id.session.mutex);
  try {
    const ipc::CmRoute route = id.session.call(ipc::CmResolveAddress{
        {}, id.handle, static_cast<uint32_t>(std::max(timeout_ms, 0)), probe ? 1U : 0U, address_from(destination)});
    id.ipv6_names = destination->sa_family == AF_INET6;
    id.bound = true;
    id.learn(route);
    return true;
  } catch (const ipc::Error& error) {
    if (!probe || error.code() != ENETUNREACH) throw;
    return false;
  }
}

void resolve(Id& id, sockaddr* source, sockaddr* destination, int timeout_ms) {
  ipc::require(destination != nullptr, EINVAL, "there is no destination");
  ipc::require(source == nullptr || is_ip(source) || source->sa_family == AF_IB, EINVAL,
               "the source has no known address family; for any source, pass null");
  if (source != nullptr && !id.bound && !id.handed_over) bind_id(id, source);
  if (id.handed_over) return ROCED_CM_ON_TWIN(id, rdma_resolve_addr, nullptr, destination, timeout_ms);
  if (resolve_here(id, destination, timeout_ms, id.events().twin != nullptr && id.verbs == nullptr)) return;
  if (!id.make_twin()) {
    resolve_here(id, destination, timeout_ms, false);
    return;
  }
  sockaddr* own = id.bound ? rdma_get_local_addr(&id) : nullptr;
  hand_over(id, [&] { ROCED_CM_ON_TWIN(id, rdma_resolve_addr, own, destination, timeout_ms); });
}

// If the kernel has that port in use, the listener serves our devices alone.
void listen_on_real_devices(Id& id, int backlog) {
  const ipc::CmIp ip = address_from(rdma_get_local_addr(&id)).ip;
  if ((ip != kAnyIpv4 && ip != ipc::CmIp{}) || id.twin != nullptr || !id.make_twin()) return;
  const int error = errno_of([&] {
    ROCED_CM_ON_TWIN(id, rdma_bind_addr, rdma_get_local_addr(&id));
    ROCED_CM_ON_TWIN(id, rdma_listen, backlog);
  });
  if (error != 0) id.destroy_twin();
}

}  // namespace

ipc::CmAddress address_from(const sockaddr* address) {
  ipc::require(address != nullptr, EINVAL, "there is no address");
  ipc::require(is_ip(address), address->sa_family == AF_IB ? EAFNOSUPPORT : EINVAL, "the address must be IPv4 or IPv6");
  if (address->sa_family == AF_INET6) {
    const auto& ipv6 = *reinterpret_cast<const sockaddr_in6*>(address);
    return {std::bit_cast<ipc::CmIp>(ipv6.sin6_addr), ntohs(ipv6.sin6_port), 0, ipv6.sin6_scope_id};
  }
  const auto& ipv4 = *reinterpret_cast<const sockaddr_in*>(address);
  ipc::CmAddress result{kAnyIpv4, ntohs(ipv4.sin_port), 0, 0};
  std::memcpy(&result.ip[kIpv4Offset], &ipv4.sin_addr, sizeof ipv4.sin_addr);
  return result;
}

ibv_ah_attr ah_attributes(const ipc::CmRoute& route, const ipc::CmIp& destination) {
  ibv_ah_attr result{};
  result.grh = {std::bit_cast<ibv_gid>(destination), route.flow_label, route.gid_index, route.hop_limit,
                route.traffic_class};
  result.is_global = 1;
  result.port_num = 1;
  return result;
}

void Id::learn(const ipc::CmRoute& known) {
  store(route.addr.src_storage, known.local, ipv6_names);
  if (known.remote.ip != ipc::CmIp{}) store(route.addr.dst_storage, known.remote, ipv6_names);
  if (known.device == ipc::kNoDevice) return;
  const Session::Device opened = session.device(known.device, true);
  if (verbs != opened.verbs) pd = opened.pd;
  verbs = opened.verbs;
  port_num = 1;
  rdma_ib_addr& gids = route.addr.addr.ibaddr;
  gids = {std::bit_cast<ibv_gid>(known.local_gid), std::bit_cast<ibv_gid>(known.remote_gid), 0xFFFF};
  if (known.mtu == 0) return;
  constexpr uint8_t kExactly = 2;
  path.sgid = gids.sgid;
  path.dgid = gids.dgid;
  path.pkey = gids.pkey;
  path.flow_label = htonl(known.flow_label);
  path.hop_limit = known.hop_limit;
  path.traffic_class = known.traffic_class;
  path.reversible = path.numb_path = 1;
  path.mtu_selector = path.rate_selector = path.packet_life_time_selector = kExactly;
  path.mtu = known.mtu;
  path.rate = IBV_RATE_10_GBPS;
  path.packet_life_time = std::max(known.ack_timeout - 1, 0);
  route.path_rec = &path;
  route.num_paths = 1;
}

}  // namespace roced::rdmacm

using namespace roced;
using namespace roced::rdmacm;

ROCED_EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  ROCED_CM_FORWARD(rdma_bind_addr, id, address);
  ROCED_CM_MAY_FAIL(rdma_bind_addr, id, -1);
  return status_of([&] { bind_id(Id::of(id), address); });
}

ROCED_EXPORT int rdma_listen(rdma_cm_id* id, int backlog) {
  ROCED_CM_FORWARD(rdma_listen, id, backlog);
  ROCED_CM_MAY_FAIL(rdma_listen, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_listen, backlog);
    const ipc::CmRoute route = self.session.call(ipc::CmListen{{}, self.handle, backlog});
    if (!std::exchange(self.bound, true)) self.learn(route);
    listen_on_real_devices(self, backlog);
  });
}

ROCED_EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout_ms) {
  ROCED_CM_FORWARD(rdma_resolve_addr, id, source, destination, timeout_ms);
  ROCED_CM_MAY_FAIL(rdma_resolve_addr, id, -1);
  return status_of([&] { Id::of(id).start([&] { resolve(Id::of(id), source, destination, timeout_ms); }); });
}

ROCED_EXPORT int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  ROCED_CM_FORWARD(rdma_resolve_route, id, timeout_ms);
  ROCED_CM_MAY_FAIL(rdma_resolve_route, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    self.start([&] {
      if (self.handed_over) return ROCED_CM_ON_TWIN(self, rdma_resolve_route, timeout_ms);
      ipc::require(timeout_ms != 0, EINVAL, "the timeout cannot be 0");
      self.session.call(ipc::CmResolveRoute{{}, self.handle});
    });
  });
}
