#include "daemon/net/network.h"

#include <net/if.h>
#include <rte_ether.h>
#include <sys/timerfd.h>

#include "daemon/net/dpdk/dpdk_port.h"
#include "daemon/net/dpdk/ring_ports.h"
#include "daemon/net/driver_deadline.h"
#include "daemon/net/kernel/host_addresses.h"
#include "daemon/net/kernel/interface_port.h"
#include "daemon/net/kernel/link_speed.h"
#include "daemon/net/kernel/routed_port.h"
#include "daemon/net/log.h"
#include "daemon/net/queues/buffers.h"
#include "daemon/net/shared_memory/shared_port.h"
#include "ipc/device_tree.h"

namespace roced::net {
namespace {

// Enough for every queue and cache to be full at once.
PoolSize common_pool(const Options& options, uint32_t workers, uint32_t frames_held) {
  const uint32_t links = 2 * (options.ports.empty() ? 2 : options.ports.size());
  uint32_t for_worker = links * (kRingFrames + 2 * kBurst) + 2 * kCacheFrames + frames_held;
  for (const PortOptions& port : options.ports) {
    if (port.kind == PortKind::kSharedLink) for_worker += 2 * PortQueue::kMailboxFrames + 2 * kCacheFrames;
  }
  return {workers * for_worker, wire::kMaxFrame, workers > 1};
}

size_t megabytes_for(const Options& options, uint32_t workers, uint32_t frames_held) {
  constexpr size_t kForEal = 16 << 20, kForDriver = 8 << 20;
  size_t bytes = kForEal + common_pool(options, workers, frames_held).bytes();
  for (const PortOptions& port : options.ports) {
    if (port.kind == PortKind::kDpdk) bytes += kForDriver + DpdkPort::pool_bytes(port, workers, frames_held);
  }
  return bytes >> 20;
}

std::unique_ptr<Port> open_port(const PortSetup& setup) {
  const DriverDeadline deadline(setup.options.flag(), DriverDeadline::Step::kOpen, setup.timeout);
  try {
    if (setup.options.kind == PortKind::kInterface) return std::make_unique<InterfacePort>(setup);
    if (setup.options.kind == PortKind::kRouted) return std::make_unique<RoutedPort>(setup);
    if (setup.options.kind == PortKind::kDpdk) return std::make_unique<DpdkPort>(setup);
    return std::make_unique<SharedPort>(setup);
  } catch (const ipc::Error& error) {
    throw ipc::Error(error.code(), setup.options.flag() + ": " + error.what());
  }
}

std::string gid_advice(const Device& from, const ibv_global_route& to) {
  return to.sgid_index == Device::kConnectxIndex && from.gid_table == GidTable::kCompact
             ? std::string("; ") + ipc::kGidTableAdvice
             : "";
}

// A link settles on its speed as it comes up.
void read_speed(Device& device) {
  if (!device.netdev.empty()) device.mbps = kernel_link_speed(device.netdev).value_or(ipc::kNominalMbps);
}

}  // namespace

Network::Network(const Options& options, uint32_t workers, uint32_t frames_held)
    : eal_(options, megabytes_for(options, workers, frames_held)),
      pool_(make_pool("frames", common_pool(options, workers, frames_held))) {
  for (const std::string& name : device_names(options, options.ports.empty() ? 2 : options.ports.size())) {
    const auto number = static_cast<uint32_t>(devices_.size());
    devices_.push_back({.number = number,
                        .name = name,
                        .mtu = options.largest_mtu,
                        .gid_table = options.gid_table,
                        .largest_mtu = options.largest_mtu});
    loopbacks_.push_back(start_loopback("loop" + std::to_string(number), workers, pool_));
  }
  options.ports.empty() ? add_pair(workers) : add_ports(options, workers, frames_held);
  for (Device& device : devices_) {
    // The VLANs of one NIC share its MAC address.
    std::array<uint8_t, 8> guid = eui64(device.mac);
    while (std::ranges::count(devices_, std::bit_cast<uint64_t>(guid), &Device::guid) != 0) guid[4]--;
    device.guid = std::bit_cast<uint64_t>(guid);
    read_speed(device);
  }
  log_dpdk_messages();
}

Network::~Network() = default;

// The MAC addresses are random, so that the GUIDs of daemons side by side differ.
void Network::add_pair(uint32_t workers) {
  std::ranges::copy(start_pair(workers, pool_), std::back_inserter(pair_));
  for (Device& device : devices_) {
    const auto host = static_cast<uint8_t>(device.number + 1);
    rte_eth_random_addr(device.mac.data());
    device.netdev = "lo";
    device.ifindex = if_nametoindex("lo");
    device.driver = "pair";
    std::vector addresses{wire::Gid::from_ipv4({127, 47, 91, host}),
                          wire::Gid{{0xFD, 0x47, 0x00, 0x91, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}}};
    if (device.has_link_local_first())
      addresses.push_back({{0xFE, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x47, 0, 0x91, 0, host}});
    device.set_addresses(addresses);
  }
  // Programs connect to what the host's name resolves to. The low indexes, which programs are told to use, stay the
  // same on both devices and on every host.
  size_t index = Device::kConnectxIndex + 1;
  while (!devices_.front().gids[index].empty()) index++;
  for (const wire::Gid& address : host_addresses()) {
    if (index < ipc::kMaxGids && !owner_of(address)) devices_.front().gids[index++] = address;
  }
}

void Network::add_ports(const Options& options, uint32_t workers, uint32_t frames_held) {
  poller_ = std::make_unique<Poller>();
  for (Device& device : devices_) {
    ports_.push_back(open_port({options.ports[device.number], device, *poller_, pool_, workers, frames_held,
                                options.port_timeout, options.takes_over}));
  }
  has_dpdk_port_ = std::ranges::count(options.ports, PortKind::kDpdk, &PortOptions::kind) != 0;
  start_ticking();
}

void Network::start_ticking() {
  constexpr timespec kTick{0, 1'000'000'000 / Neighbours::kTicksPerSecond};
  constexpr itimerspec kForGood{kTick, kTick};
  timer_ = ipc::make_timer();
  timerfd_settime(timer_.get(), 0, &kForGood, nullptr);
  poller_->watch(timer_.get(), [this] {
    uint64_t ticks = 0;
    if (read(timer_.get(), &ticks, sizeof ticks) != sizeof ticks) return;
    for (const auto& port : ports_) port->tick();
  });
}

std::vector<LinkQueue> Network::queues_for(uint32_t worker) const {
  std::vector<LinkQueue> queues;
  for (uint32_t device = 0; device < devices_.size(); device++) {
    if (ports_.empty()) {
      queues.emplace_back(transport::wire_link(device), transport::wire_link(1 - device), pair_[device], worker, pool_);
    } else {
      queues.emplace_back(transport::wire_link(device), ports_[device]->queue(worker), ports_[device]->send_pool());
    }
    queues.emplace_back(transport::loopback_link(device), transport::loopback_link(device), loopbacks_[device], worker,
                        pool_);
  }
  return queues;
}

transport::Path Network::find_path(const Device& from, const ibv_global_route& to, uint8_t service_level) {
  const auto address = std::bit_cast<wire::Gid>(to.dgid);
  if (to.sgid_index >= from.gids.size() || from.gids[to.sgid_index].empty()) {
    throw ipc::Error(EINVAL,
                     from.name + " has no GID at index " + std::to_string(to.sgid_index) + gid_advice(from, to));
  }
  transport::Path path{transport::wire_link(from.number), {from.mac, {}, from.gids[to.sgid_index], address}};
  if (address.is_ipv4() != path.route.source.is_ipv4()) {
    throw ipc::Error(
        EINVAL, "one GID is an IPv4 address and the other is not; choose another GID index" + gid_advice(from, to));
  }
  path.route.traffic_class = to.traffic_class;
  path.route.flow_label = to.flow_label;
  if (address.is_multicast()) {
    if (to.hop_limit != 0) path.route.hop_limit = to.hop_limit;
    path.route.destination_mac = multicast_mac(address);
  } else if (from.index_of(address)) {
    path.link = transport::loopback_link(from.number);
    path.route.destination_mac = from.mac;
  } else {
    path.route.destination_mac = next_hop_mac(from, path.route.source, address);
    // Linux overwrites the program's hop limit too, so many programs say 1 and still expect to cross routers.
    if (!ports_.empty()) path.route.hop_limit = ports_[from.number]->hop_limit(path.route.source, address);
  }
  if (path.link == transport::wire_link(from.number) && !ports_.empty() && ports_[from.number]->adds_vlan_tags()) {
    path.route.vlan_priority = service_level & 7;
  }
  return path;
}

wire::Mac Network::next_hop_mac(const Device& from, const wire::Gid& source, const wire::Gid& destination) {
  if (!from.up) throw ipc::Error(ENETDOWN, from.name + " is down");
  std::optional<wire::Gid> hop;
  if (!ports_.empty() && is_unicast(destination)) hop = ports_[from.number]->next_hop(source, destination);
  // The kernel neither routes nor answers ARP between its own interfaces.
  const std::optional<Source> sibling = owner_of(hop.value_or(destination));
  if (sibling && (!hop || (from.ifindex != 0 && devices_[sibling->device].ifindex != 0)))
    return devices_[sibling->device].mac;
  if (!hop) throw ipc::Error(ENETUNREACH, from.name + " has no route to " + to_text(destination));
  return ports_[from.number]->mac_of(source, *hop);
}

std::optional<Network::Source> Network::owner_of(const wire::Gid& address) const {
  for (const Device& device : devices_) {
    if (const std::optional<uint32_t> index = device.index_of(address)) return Source{device.number, *index};
  }
  return std::nullopt;
}

// As in the kernel, traffic to a local address leaves from that address.
std::optional<Network::Source> Network::source_for(const wire::Gid& destination) {
  std::optional<Source> best = owner_of(destination);
  if (best) return best;
  int best_merit = -1;
  for (const Device& device : devices_) {
    if (!device.up) continue;
    if (destination.is_multicast()) {
      for (const wire::Gid& gid : device.gids) {
        if (!gid.empty() && gid.is_ipv4() == destination.is_ipv4()) return Source{device.number, *device.index_of(gid)};
      }
    } else if (!ports_.empty() && is_unicast(destination)) {
      const std::optional<Port::Offer> offer = ports_[device.number]->offer_for(destination);
      if (!offer || offer->merit <= best_merit) continue;
      best = Source{device.number, *device.index_of(offer->source)};
      best_merit = offer->merit;
    }
  }
  return best;
}

void Network::join(const Device& device, const wire::Gid& group) {
  if (!ports_.empty()) ports_[device.number]->join(group);
}

void Network::leave(const Device& device, const wire::Gid& group) {
  if (!ports_.empty()) ports_[device.number]->leave(group);
}

std::map<std::string, uint64_t> Network::drops(const Device& device) const {
  const PortCounters counters = ports_.empty() ? PortCounters{} : ports_[device.number]->counters();
  return {{"foreign", counters.foreign},
          {"missed", counters.missed},
          {"host_overflow", counters.host_overflow},
          {"unsent", counters.unsent}};
}

int Network::fd() const { return poller_ ? poller_->fd() : -1; }

std::vector<Network::Change> Network::poll() {
  if (!poller_) return {};
  const std::vector<Device> before = devices_;
  poller_->run();
  std::vector<Change> changes;
  for (Device& now : devices_) {
    const Device& was = before[now.number];
    Change change{now.number, now.up != was.up, now.gids != was.gids, ports_[now.number]->take_path_change()};
    change.paths |= change.port || change.gids;
    if (change.port) read_speed(now);
    if (change.port) log_info(now.name + (now.up ? " is up" : " is down"));
    if (change.paths) changes.push_back(change);
  }
  return changes;
}

void Network::carry(state::Image& image) {
  ipc::require(image.pass(devices_.size()) == devices_.size(), EINVAL, "the number of devices cannot change");
  as_carried_ = devices_;
  for (Device& device : devices_) {
    Device& carried = as_carried_[device.number];
    image.carry(device.mac, device.guid, device.gids, carried.up);
    carried.gids = device.gids;
    if (!ports_.empty()) ports_[device.number]->carry(image);
    read_speed(device);
  }
}

void Network::suspend() {
  for (const auto& port : ports_) port->suspend();
}

void Network::resume() {
  for (const auto& port : ports_) port->resume();
}

void Network::retire() {
  for (const auto& port : ports_) port->retire();
}

std::vector<Network::Change> Network::changes_in_take_over() const {
  std::vector<Change> changes;
  changes.reserve(devices_.size());
  for (const Device& now : devices_) {
    const Device& was = as_carried_[now.number];
    changes.push_back({now.number, now.up != was.up, now.gids != was.gids, true});
  }
  return changes;
}

}  // namespace roced::net
