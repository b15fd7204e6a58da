#include "daemon/net/kernel/routed_port.h"

#include <rte_ether.h>

#include "daemon/net/log.h"

namespace roced::net {

RoutedPort::RoutedPort(const PortSetup& setup)
    : Port(setup), address_(parse_address(options_.name).value_or(wire::Gid{})) {
  follow_address();
  ipc::require(device_.up || setup.takes_over, EADDRNOTAVAIL,
               "this host has no such address; add it, as with `ip addr add ADDRESS dev lo`");
  rte_eth_random_addr(device_.mac.data());
  device_.set_mtu(roce_mtu(options_.link_mtu()));
  device_.set_addresses({address_});
  device_.driver = "udp";
  for (uint32_t worker = 0; worker < setup.workers; worker++) queues_.emplace_back(0, -1, 0);
  setup.poller.watch(netlink_.news_fd(), [this] { read_news(); });
  if (!setup.takes_over) open();
}

void RoutedPort::carry(state::Image& image) {
  listeners_.carry(image);
  if (image.is_loading()) open();
}

void RoutedPort::open() {
  try {
    set_drivers(listeners_.open_queues({device_.mac, 0, address_, uplinks_}, queues_.size(), send_pool_));
  } catch (const ipc::Error& error) {
    if (error.code() != EADDRINUSE) throw;
    throw ipc::Error(EADDRINUSE,
                     std::string(error.what()) + "; an --interface port, another roced or Soft-RoCE has it");
  }
  update_receive_filter();
  log_info(device_.name + " serves " + options_.name + " over the kernel's routes");
}

// A path that loses its carrier is news of a link, and not of a route.
void RoutedPort::read_news() {
  const KernelNews news = netlink_.read_news(0);
  if (!news.link && !news.routes && !news.overflow) return;
  follow_address();
  routes_.clear();
  uplinks_->clear_if_full();
  routes_changed_ = true;
}

void RoutedPort::follow_address() {
  const uint32_t holder = netlink_.holder_of(address_);
  const std::optional<KernelLink> link = holder != 0 ? netlink_.link(holder) : std::nullopt;
  device_.up = link.has_value();
  if (!link) return;
  device_.ifindex = link->ifindex;
  device_.netdev = link->name;
}

std::optional<wire::Mac> RoutedPort::uplinks_to(const wire::Gid& destination) {
  if (const auto known = routes_.find(destination); known != routes_.end()) return known->second;
  if (!netlink_.route(destination, address_, 0) && netlink_.holder_of(destination) == 0) return std::nullopt;
  if (routes_.size() == Neighbours::kCapacity) routes_.clear();
  return routes_[destination] = uplinks_->name(netlink_.uplinks(destination, address_));
}

std::optional<wire::Gid> RoutedPort::next_hop(const wire::Gid& /*source*/, const wire::Gid& destination) {
  return uplinks_to(destination) ? std::optional(destination) : std::nullopt;
}

wire::Mac RoutedPort::mac_of(const wire::Gid& /*source*/, const wire::Gid& hop) {
  return uplinks_to(hop).value_or(wire::Mac{});
}

std::optional<Port::Offer> RoutedPort::offer_for(const wire::Gid& destination) {
  if (destination.is_ipv4() != address_.is_ipv4() || !uplinks_to(destination)) return std::nullopt;
  return Offer{address_, 0};
}

void RoutedPort::subscribe(const wire::Gid& /*group*/, bool member) {
  ipc::require(!member, EOPNOTSUPP, "a --routed port has no multicast");
}

}  // namespace roced::net
