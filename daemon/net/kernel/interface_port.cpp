#include "daemon/net/kernel/interface_port.h"

#include <fstream>

#include "daemon/net/kernel/host_sockets.h"
#include "daemon/net/kernel/packet_socket.h"
#include "daemon/net/kernel/xdp_socket.h"
#include "daemon/net/log.h"

namespace roced::net {
namespace {

uint8_t default_hop_limit(const std::string& interface, bool ipv4) {
  int limit = 0;
  std::ifstream(ipv4 ? "/proc/sys/net/ipv4/ip_default_ttl" : "/proc/sys/net/ipv6/conf/" + interface + "/hop_limit") >>
      limit;
  return limit != 0 ? limit : wire::kUsualHopLimit;
}

}  // namespace

InterfacePort::InterfacePort(const PortSetup& setup) : Port(setup), poller_(setup.poller), pool_(setup.pool) {
  for (uint32_t worker = 0; worker < setup.workers; worker++) queues_.emplace_back(0, -1, 0);
  poller_.watch(netlink_.news_fd(), [this] { read_news(); });
  if (setup.takes_over) return;
  const std::optional<KernelLink> link = netlink_.link(0, options_.name);
  ipc::require(link.has_value(), ENODEV, "there is no such interface; `ip link` lists them");
  ipc::require(
      link->ethernet, EINVAL,
      "it is not Ethernet; choose another, serve its address with --routed, or give no port to work within this host");
  ipc::require(options_.driver != SocketKind::kXdp || link->mtu < kLargestUsefulMtu, EINVAL,
               "af_xdp cannot carry frames as large as its MTU allows; leave out --driver, or lower the MTU to 3000");
  follow(*link);
}

void InterfacePort::carry(state::Image& image) {
  const bool had_xdp = image.pass(filter_.has_value() || xdp_tries_left_ != 0);
  image.carry(device_.ifindex, claim_, listeners_);
  if (!image.is_loading()) return;
  xdp_tries_left_ = had_xdp ? 10 * Neighbours::kTicksPerSecond : 0;
  has_duplicates_ = listeners_.empty();
  refresh();
  ipc::require(failure_.empty(), EIO, (options_.flag() + ": " + failure_).c_str());
}

void InterfacePort::resume() {
  listeners_.resume();
  if (!std::exchange(has_duplicates_, false)) return;
  for (PortQueue& queue : queues_) queue.discard_arrivals();
}

// The packet sockets serve until the last moment.
void InterfacePort::go_over_to_xdp() {
  xdp_tries_left_--;
  const std::optional<KernelLink> link = netlink_.link(device_.ifindex);
  if (!link || device_.driver != "af_packet" || link->mtu >= kLargestUsefulMtu) return;
  try {
    open_xdp(*link);
    discarder_.reset();
    xdp_tries_left_ = 0;
    log_info(device_.name + " shares " + link->name + " through af_xdp");
  } catch (const ipc::Error& error) {
    filter_.reset();
    if (xdp_tries_left_ == 0)
      log_warning(options_.flag() + " stays on af_packet, since af_xdp failed in " + error.what());
  }
}

void InterfacePort::read_news() {
  const KernelNews news = netlink_.read_news(device_.ifindex);
  if (news.link || news.overflow) refresh();
  if (news.routes) forget_routes();
  for (const KernelNeighbour& neighbour : news.neighbours) {
    neighbour.mac ? neighbours_.learn(neighbour.address, *neighbour.mac) : neighbours_.doubt(neighbour.address);
  }
  if (news.overflow) neighbours_.doubt_all();
}

void InterfacePort::tick() {
  Port::tick();
  if (!failure_.empty()) refresh();
  if (xdp_tries_left_ != 0) go_over_to_xdp();
}

// An interface that is renamed is still ours. One that is deleted is waited for by name.
void InterfacePort::refresh() {
  std::optional<KernelLink> link = device_.ifindex != 0 ? netlink_.link(device_.ifindex) : std::nullopt;
  if (!link) {
    release();
    link = netlink_.link(0, options_.name);
  }
  try {
    if (link && link->ethernet) follow(*link);
    failure_.clear();
  } catch (const ipc::Error& error) {
    device_.up = false;
    if (std::exchange(failure_, error.what()) != error.what()) log_warning(options_.flag() + ": " + failure_);
  }
  forget_routes();
}

void InterfacePort::follow(const KernelLink& link) {
  if (link.ifindex != device_.ifindex) claim(link);
  const std::optional<ibv_mtu> mtu = roce_mtu(link.mtu);
  device_.netdev = link.name;
  // UDP sockets do not see Ethernet headers, so that driver is told the address when it opens.
  if (std::exchange(device_.mac, link.mac) != link.mac && device_.driver == "udp") close_driver();
  device_.set_mtu(mtu);
  device_.set_addresses(netlink_.addresses(link.ifindex));
  open_driver(link);
  update_receive_filter();
  if (device_.up != (link.up && mtu)) neighbours_.doubt_all();
  device_.up = link.up && mtu;
}

void InterfacePort::claim(const KernelLink& link) {
  try {
    claim_ = claim_roce_port(link.ifindex);
  } catch (const ipc::Error& error) {
    throw explained(error, SocketKind::kUdp);
  }
  for (const wire::Gid& group : groups_) memberships_[group] = join_group(link.ifindex, group);
  device_.ifindex = link.ifindex;
}

void InterfacePort::release() {
  close_driver();
  claim_.clear();
  memberships_.clear();
  device_.ifindex = 0;
  device_.up = false;
  device_.set_addresses({});
}

bool InterfacePort::may_use_xdp() const {
  return options_.driver == SocketKind::kAuto || options_.driver == SocketKind::kXdp;
}

void InterfacePort::open_driver(const KernelLink& link) {
  const bool jumbo = may_use_xdp() && link.mtu >= kLargestUsefulMtu;
  if (opened_for_jumbo_ == jumbo || device_.driver == "udp") return;
  bool needs_udp = options_.driver == SocketKind::kUdp || !listeners_.empty();
  if (!needs_udp) close_driver();
  std::string reason = jumbo ? ", since af_xdp cannot carry its MTU" : "";
  if (may_use_xdp() && !jumbo && !needs_udp && !has_duplicates_) {
    try {
      open_xdp(link);
    } catch (const ipc::Error& error) {
      close_driver();
      if (options_.driver == SocketKind::kXdp) throw explained(error, SocketKind::kXdp);
      reason = std::string(", since af_xdp failed in ") + error.what();
    }
  }
  try {
    if (!filter_ && !needs_udp) open_packet(link);
  } catch (const ipc::Error& error) {
    // Older kernels let packet sockets share flows only once the interface is up.
    if (error.code() == EINVAL && !link.up) return;
    // A sandbox may say that there are no such sockets.
    const bool forbidden = error.code() == EPERM || error.code() == EACCES || error.code() == EAFNOSUPPORT;
    needs_udp = forbidden && options_.driver == SocketKind::kAuto;
    if (!needs_udp) throw explained(error, SocketKind::kPacket);
    reason = std::string(", since af_packet failed in ") + error.what();
  }
  if (needs_udp) open_udp(link);
  opened_for_jumbo_ = jumbo;
  log_info(device_.name + " shares " + link.name + " through " + device_.driver + reason);
}

void InterfacePort::open_xdp(const KernelLink& link) {
  const bool insisted = options_.driver == SocketKind::kXdp;
  // A bond hands the program to its members, whose frames a socket on the bond may not take.
  ipc::require(link.kind != "bond", EOPNOTSUPP, "attaching to a bond");
  filter_.emplace(link.receive_queues);
  filter_->attach(link.ifindex, insisted);
  auto drivers = open_xdp_queues(link, queues_.size(), pool_, *filter_);
  update_receive_filter();
  use(std::move(drivers), "af_xdp");
}

void InterfacePort::open_packet(const KernelLink& link) {
  use(open_packet_queues(link.ifindex, queues_.size(), pool_, poller_), "af_packet");
  try {
    discarder_.emplace(link.ifindex);
  } catch (const ipc::Error& error) {
    log_info("the kernel will carry " + link.name + "'s RoCE frames up to UDP, since " + error.what());
  }
}

void InterfacePort::open_udp(const KernelLink& link) {
  claim_.clear();  // the driver's own sockets hold the port
  try {
    use(listeners_.open_queues({link.mac, link.ifindex}, queues_.size(), pool_), "udp");
  } catch (const ipc::Error& error) {
    listeners_.close();
    throw explained(error, SocketKind::kUdp);
  }
}

void InterfacePort::close_driver() {
  filter_.reset();
  discarder_.reset();
  close_drivers();
  listeners_.close();
  opened_for_jumbo_.reset();
  device_.driver = "none";
}

void InterfacePort::use(std::vector<std::unique_ptr<DriverQueue>> drivers, const char* name) {
  set_drivers(std::move(drivers));
  device_.driver = name;
}

ipc::Error InterfacePort::explained(const ipc::Error& error, SocketKind driver) const {
  const bool for_xdp = driver == SocketKind::kXdp;
  std::string fix = for_xdp ? "; try --driver af_packet" : "";
  if (error.code() == EADDRINUSE) {
    fix = "; stop the other roced on this interface, or unload Soft-RoCE with `modprobe -r rdma_rxe`";
  } else if (error.code() == EPERM || error.code() == EACCES) {
    fix = std::string("; run as root, or grant ") +
          (for_xdp ? "CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF and CAP_IPC_LOCK" : "CAP_NET_RAW") +
          (driver == SocketKind::kUdp ? ", which Linux asks for here before 5.7" : ", or use --driver udp");
  } else if (for_xdp && error.code() == ENOBUFS) {
    fix = "; raise `ulimit -l`, or grant CAP_IPC_LOCK";
  } else if (for_xdp && (error.code() == EBUSY || error.code() == EEXIST)) {
    fix = "; another XDP program has the interface, so remove that or use --driver af_packet";
  }
  return {error.code(), error.what() + fix};
}

void InterfacePort::admit(const ReceiveFilter& receive_filter) {
  Port::admit(receive_filter);
  if (filter_) filter_->set_addresses(receive_filter.addresses);
  if (discarder_) discarder_->set_addresses(receive_filter.addresses);
}

void InterfacePort::subscribe(const wire::Gid& group, bool member) {
  if (!member) {
    memberships_.erase(group);
  } else if (device_.ifindex != 0) {
    memberships_.emplace(group, join_group(device_.ifindex, group));
  }
}

void InterfacePort::forget_routes() {
  routes_.clear();
  routes_changed_ = true;
}

std::optional<KernelRoute> InterfacePort::route_to(const wire::Gid& source, const wire::Gid& destination) {
  if (const auto known = routes_.find({source, destination}); known != routes_.end()) return known->second;
  std::optional<KernelRoute> route = netlink_.route(destination, source, device_.ifindex);
  // That there is no route is not remembered: one may have been added whose news is still unread.
  if (!route) return std::nullopt;
  if (route->hop_limit == 0) route->hop_limit = default_hop_limit(device_.netdev, destination.is_ipv4());
  if (routes_.size() == Neighbours::kCapacity) routes_.clear();
  return routes_[{source, destination}] = *route;
}

std::optional<wire::Gid> InterfacePort::next_hop(const wire::Gid& source, const wire::Gid& destination) {
  const std::optional<KernelRoute> route = route_to(source, destination);
  return route ? std::optional(route->gateway.value_or(destination)) : std::nullopt;
}

uint8_t InterfacePort::hop_limit(const wire::Gid& source, const wire::Gid& destination) {
  const std::optional<KernelRoute> route = route_to(source, destination);
  return route ? route->hop_limit : wire::kUsualHopLimit;
}

std::optional<Port::Offer> InterfacePort::offer_for(const wire::Gid& destination) {
  const std::optional<KernelRoute> route = netlink_.route(destination, {}, device_.ifindex);
  if (!route || !route->source) return std::nullopt;
  const std::optional<KernelRoute> preferred = netlink_.route(destination, {}, 0);
  Offer offer{*route->source, (route->gateway ? 0 : 2) + (preferred && preferred->ifindex == device_.ifindex ? 1 : 0)};
  if (device_.index_of(offer.source)) return offer;
  // The kernel would borrow another interface's address.
  for (const wire::Gid& gid : device_.gids) {
    if (!gid.empty() && !is_link_local(gid) && gid.is_ipv4() == destination.is_ipv4()) return Offer{gid, offer.merit};
  }
  return std::nullopt;
}

std::optional<wire::Mac> InterfacePort::solicit(const wire::Gid& neighbour) {
  const std::optional<KernelNeighbour> known = netlink_.neighbour(device_.ifindex, neighbour);
  if ((!known || !known->settled) && !netlink_.probe(device_.ifindex, neighbour)) {
    nudge_neighbour(device_.ifindex, neighbour);
  }
  return known ? known->mac : std::nullopt;
}

}  // namespace roced::net
