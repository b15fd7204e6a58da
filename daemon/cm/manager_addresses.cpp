#include "daemon/cm/addresses.h"
#include "daemon/cm/manager.h"
#include "daemon/wire/gid_text.h"
#include "ipc/support/error.h"

namespace roced::cm {
namespace {

using namespace std::chrono_literals;

constexpr uint16_t kFirstUnprivilegedPort = 1024;
constexpr Time kResolvingInterval = 2ms, kLongestResolving = 60s;

// Gives each pair of ports its own UDP source port, and so its own path through a fabric.
uint32_t flow_label_for(uint16_t source, uint16_t destination) {
  return std::max(1U, (uint32_t{source} << 16 | destination) * 0x9E3779B1U >> 12);
}

// An address of the device that can be the source for `destination`.
std::optional<wire::Gid> source_on(const Device& device, const wire::Gid& destination) {
  const auto found = std::ranges::find_if(device.gids, [&](const wire::Gid& gid) {
    return !gid.empty() && gid.is_ipv4() == destination.is_ipv4() && is_link_local(gid) == is_link_local(destination);
  });
  return found != device.gids.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace

ipc::CmRoute Manager::serve(const Caller& caller, const ipc::CmBind& request) {
  Id& id = id_of(caller, request.id);
  const uint16_t port = request.address.port;
  ipc::require(id.stage == Stage::kIdle, EINVAL, "the id is already bound");
  ipc::require(port == 0 || port >= kFirstUnprivilegedPort || caller.privileged, EACCES,
               "ports below 1024 are for root and the daemon's own user");
  bind(id, {request.address.ip}, port, request.address.scope);
  return route_of(id);
}

ipc::CmRoute Manager::serve(const Caller& caller, const ipc::CmListen& request) {
  Id& id = id_of(caller, request.id);
  if (id.stage == Stage::kIdle) bind(id, wire::Gid::from_ipv4({}), 0, 0);
  ipc::require(id.stage == Stage::kBound, EINVAL, "the id listens already, or is an active one");
  ports_.change(id.port_space, id.local.port, binding_of(id, true));
  id.stage = Stage::kListening;
  id.backlog = request.backlog > 0 ? std::min<size_t>(request.backlog, limits_.backlog) : limits_.backlog;
  const uint64_t service = service_id(id.port_space, id.local.port);
  for (const auto& early : early_requests_.take([&](const auto& one) { return one.service == service; })) {
    agent_.receive(early.back, early.mad);
  }
  return route_of(id);
}

ipc::CmRoute Manager::serve(const Caller& caller, const ipc::CmResolveAddress& request) {
  Id& id = id_of(caller, request.id);
  wire::Gid destination{request.destination.ip};
  if (is_wildcard(destination)) destination = loopback_like(destination);
  ipc::require(id.stage == Stage::kIdle || id.stage == Stage::kBound, EINVAL, "the id is past resolving an address");
  ipc::require(id.stage == Stage::kIdle || id.bound.is_ipv4() == destination.is_ipv4() || id.bound.empty(), EINVAL,
               "the source and the destination are of different address families");
  require_room_for_event(id);
  const std::optional<PeerPath> peer_path = choose_way(id, destination, request.destination.scope);
  if (!peer_path && request.probe != 0)
    throw ipc::Error(ENETUNREACH, "no device has a route to " + to_text(destination));
  if (id.stage == Stage::kIdle) bind(id, wildcard_like(destination), 0, 0);
  id.remote = {destination, request.destination.port};
  if (!peer_path) {
    raise(id, RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
    return route_of(id);
  }
  id.peer_path = peer_path;
  id.peer_path->flow_label = flow_label_for(id.local.port, id.remote.port);
  // Between loopback addresses, frames go from a device's address to itself and only the request names the real ones.
  if (peer_path->remote == destination) {
    id.local.ip = peer_path->local;
  } else if (is_wildcard(id.bound)) {
    id.local.ip = destination;
  }
  id.stage = Stage::kResolving;
  id.resolve_by = now_ + std::min<Time>(std::chrono::milliseconds(request.timeout_ms), kLongestResolving);
  if (!try_resolving(id)) {
    resolving_.insert(id.handle);
    next_resolving_ = std::min(next_resolving_, now_ + kResolvingInterval);
  }
  return route_of(id);
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmResolveRoute& request) {
  Id& id = id_of(caller, request.id);
  ipc::require(id.stage == Stage::kAddressResolved, EINVAL, "resolve the address first, and the route only once");
  require_room_for_event(id);
  id.stage = Stage::kRouteResolved;
  id.mtu = host_.devices()[id.peer_path->device].mtu;
  raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmJoin& request) {
  Id& id = id_of(caller, request.id);
  const wire::Gid group{request.group};
  ipc::require(id.type == IBV_QPT_UD, EINVAL, "only a UD id can join a group");
  ipc::require(id.peer_path && (id.stage == Stage::kBound || id.stage == Stage::kAddressResolved), EINVAL,
               "join once the id is bound to a device or has resolved an address, and before any later step");
  ipc::require(group.is_multicast(), EINVAL, "that is not a multicast address");
  ipc::require(group.is_ipv4() == id.peer_path->local.is_ipv4(), EINVAL,
               "the id and the group are of different families");
  require_room_for_event(id);
  ipc::CmEvent event{};
  event.type = RDMA_CM_EVENT_MULTICAST_JOIN;
  event.qkey = RDMA_UDP_QKEY;
  event.group = request.group;
  event.parameters.qpn = wire::kMask24;
  raise(id, event);
  return {};
}

ipc::CmEmptied Manager::serve(const Caller& caller, const ipc::CmLeave& request) {
  const Id& id = id_of(caller, request.id);
  Channel& channel = channels_.at(id.channel);
  const auto last = std::find_if(channel.events.rbegin(), channel.events.rend(), [&](const ipc::CmEvent& event) {
    return event.id == id.handle && event.type == RDMA_CM_EVENT_MULTICAST_JOIN && event.group == request.group;
  });
  if (last != channel.events.rend()) {
    count_as_read(*last);
    channel.events.erase(std::prev(last.base()));
  }
  return settle(channel);
}

void Manager::advance(Time now) {
  now_ = now;
  agent_.advance(now);
  for (const auto& late : early_requests_.take([&](const auto& one) { return one.until <= now; }))
    agent_.receive(late.back, late.mad);
  if (now < next_resolving_) return;
  std::erase_if(resolving_, [&](uint32_t handle) { return try_resolving(ids_.at(handle)); });
  // Asking less often when there are many keeps the share of time that this takes small.
  next_resolving_ = resolving_.empty() ? kNever : now + kResolvingInterval * int64_t(1 + resolving_.size() / 64);
}

void Manager::devices_changed() {
  for (auto& [handle, id] : ids_) {
    if (!id.peer_path || id.address_lost || host_.devices()[id.peer_path->device].index_of(id.peer_path->local))
      continue;
    id.address_lost = true;
    raise(id, RDMA_CM_EVENT_ADDR_CHANGE);
  }
}

std::optional<uint32_t> Manager::device_with(const wire::Gid& ip, uint32_t scope) const {
  const std::vector<Device>& devices = host_.devices();
  for (uint32_t number = 0; number < devices.size(); number++) {
    const Device& device = devices[number];
    if (device.index_of(ip) && (!is_link_local(ip) || scope == device.ifindex)) return number;
  }
  return std::nullopt;
}

void Manager::bind(Id& id, const wire::Gid& ip, uint16_t port, uint32_t scope) {
  const std::optional<uint32_t> device = device_with(ip, scope);
  if (!device && !is_wildcard(ip) && !is_loopback(ip)) {
    ipc::require(!is_link_local(ip) || scope != 0, EINVAL, "a link-local address needs its scope");
    throw ipc::Error(ipc::kForeignAddress, "no device has " + to_text(ip));
  }
  id.bound = ip;
  id.bound_to_device = device.has_value();
  id.local = {ip, ports_.bind(id.port_space, port, binding_of(id))};
  id.holds_port = true;
  id.stage = Stage::kBound;
  if (device) id.peer_path = PeerPath{*device, ip};
  // Linux gives a loopback address no device, and pyverbs then crashes. But libfabric binds one with no port to ask
  // for every device, and given one it would tell its peers to connect to 127.0.0.1.
  if (!device && is_loopback(ip) && (port != 0 || id.type == IBV_QPT_UD)) id.peer_path = choose_way(id, ip, 0);
}

std::optional<PeerPath> Manager::choose_way(const Id& id, const wire::Gid& destination, uint32_t scope) {
  const bool to_self = is_loopback(destination) && !device_with(destination, 0);
  if (id.peer_path)
    return PeerPath{id.peer_path->device, id.peer_path->local, to_self ? id.peer_path->local : destination};
  if (!to_self && !(is_link_local(destination) && scope != 0)) return host_.peer_path_to(destination);
  const std::vector<Device>& devices = host_.devices();
  for (uint32_t number = 0; number < devices.size(); number++) {
    const Device& device = devices[number];
    if (!device.up || (!to_self && device.ifindex != scope)) continue;
    std::optional<wire::Gid> source = source_on(device, destination);
    if (!source && to_self) {
      const auto any = std::ranges::find_if_not(device.gids, &wire::Gid::empty);
      if (any != device.gids.end()) source = *any;
    }
    if (source) return PeerPath{number, *source, to_self ? *source : destination};
  }
  return std::nullopt;
}

bool Manager::try_resolving(Id& id) {
  const int error = host_.reach(*id.peer_path);
  if (error == EINPROGRESS && now_ < id.resolve_by) return false;
  if (error == 0) {
    id.stage = Stage::kAddressResolved;
    raise(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    return true;
  }
  // As it was when bound, so that the program can try again.
  id.stage = Stage::kBound;
  id.local.ip = id.bound;
  if (id.peer_path->local != id.bound) id.peer_path.reset();
  raise(id, RDMA_CM_EVENT_ADDR_ERROR, error == EINPROGRESS ? -ETIMEDOUT : -error);
  return true;
}

ipc::CmRoute Manager::route_of(const Id& id) const {
  ipc::CmRoute route{};
  route.device = ipc::kNoDevice;
  route.local = {id.local.ip.bytes, id.local.port, 0, 0};
  route.remote = {id.remote.ip.bytes, id.remote.port, 0, 0};
  if (!id.peer_path) return route;
  const Device& device = host_.devices()[id.peer_path->device];
  if (is_link_local(id.local.ip)) route.local.scope = device.ifindex;
  if (is_link_local(id.remote.ip)) route.remote.scope = device.ifindex;
  // A program is given its device with the event that says the address is resolved.
  if (id.stage != Stage::kResolving) route.device = id.peer_path->device;
  route.local_gid = id.peer_path->local.bytes;
  route.remote_gid = id.peer_path->remote.bytes;
  route.flow_label = id.peer_path->flow_label;
  route.gid_index = device.index_of(id.peer_path->local).value_or(0);
  route.traffic_class = id.traffic_class;
  route.hop_limit = id.peer_path->hop_limit;
  route.ack_timeout = id.ack_timeout.value_or(kAckTimeout);
  route.mtu = id.mtu;
  return route;
}

}  // namespace roced::cm
