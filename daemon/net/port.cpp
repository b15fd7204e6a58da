#include "daemon/net/port.h"

namespace roced::net {

Port::Port(const PortSetup& setup)
    : options_(setup.options),
      device_(setup.device),
      send_pool_(setup.pool),
      neighbours_([this](const wire::Gid& neighbour) { return solicit(neighbour); }) {}

PortCounters Port::counters() const {
  PortCounters counters;
  for (const PortQueue& queue : queues_) queue.add_to(counters);
  return counters;
}

void Port::join(const wire::Gid& group) {
  if (groups_.contains(group)) return;
  subscribe(group, true);
  groups_.insert(group);
  update_receive_filter();
}

void Port::leave(const wire::Gid& group) {
  if (groups_.erase(group) == 0) return;
  update_receive_filter();
  subscribe(group, false);
}

bool Port::take_path_change() {
  const bool neighbours_changed = neighbours_.take_change();
  return std::exchange(routes_changed_, false) || neighbours_changed;
}

void Port::set_drivers(std::vector<std::unique_ptr<DriverQueue>> drivers) {
  for (size_t worker = 0; worker < queues_.size(); worker++) queues_[worker].set_driver(std::move(drivers[worker]));
}

void Port::close_drivers() {
  for (PortQueue& queue : queues_) queue.set_driver(nullptr);
}

void Port::update_receive_filter() {
  std::set<wire::Gid> addresses = groups_;
  addresses.insert(device_.gids.begin(), device_.gids.end());
  addresses.erase(wire::Gid{});
  admit({device_.mac, options_.vlan, {addresses.begin(), addresses.end()}});
}

void Port::admit(const ReceiveFilter& receive_filter) {
  for (PortQueue& queue : queues_) queue.set_receive_filter(receive_filter);
}

}  // namespace roced::net
