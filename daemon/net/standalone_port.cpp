#include "daemon/net/standalone_port.h"

#include "daemon/net/queues/buffers.h"

namespace roced::net {

// Others send through the first worker's queue: the control thread as sender 0, and any worker that the device has no
// queue for under its own number.
StandalonePort::StandalonePort(const PortSetup& setup) : Port(setup), pool_(setup.pool) {
  for (uint32_t worker = 0; worker < setup.workers; worker++) {
    queues_.emplace_back(options_.vlan, frames_waiting_.get(), worker == 0 ? setup.workers : 1);
  }
  device_.up = false;
  device_.set_mtu(roce_mtu(options_.link_mtu()));
  setup.poller.watch(frames_waiting_.get(), [this] { answer_frames(); });
}

void StandalonePort::set_mac(const wire::Mac& mac) {
  device_.mac = mac;
  host_.emplace(mac, options_.addresses);
  std::vector<wire::Gid> addresses(host_->addresses().size());
  std::ranges::transform(host_->addresses(), addresses.begin(), &Prefix::address);
  device_.set_addresses(addresses);
  update_receive_filter();
}

void StandalonePort::set_link(bool up) {
  if (std::exchange(device_.up, up) == up) return;
  neighbours_.doubt_all();
  if (!up) return;
  for (const Prefix& own : host_->addresses()) send(host_->announcement(own.address));
  report_groups();
}

void StandalonePort::tick() {
  Port::tick();
  send_backlog();
  if (++ticks_ % (60 * Neighbours::kTicksPerSecond) == 0) report_groups();
}

// Switches forget a member after about four minutes, so reporting every minute does for answering their queries.
void StandalonePort::report_groups() {
  for (const Prefix& own : host_->addresses()) {
    if (!own.address.is_ipv4()) send(host_->membership_report(IpHost::solicited_node(own.address)));
  }
  for (const wire::Gid& group : groups_) send(host_->membership_report(group));
}

void StandalonePort::subscribe(const wire::Gid& group, bool member) {
  if (member) send(host_->membership_report(group));
}

std::optional<wire::Mac> StandalonePort::solicit(const wire::Gid& neighbour) {
  send(host_->solicitation(neighbour));
  return std::nullopt;
}

void StandalonePort::answer_frames() {
  eventfd_t ignored = 0;
  eventfd_read(frames_waiting_.get(), &ignored);
  for (PortQueue& queue : queues_) {
    // Frames that come meanwhile signal again, so a flood cannot keep the control thread here.
    for (uint32_t taken = 0; taken < PortQueue::kMailboxFrames; taken++) {
      rte_mbuf* frame = queue.next_for_host();
      if (frame == nullptr) break;
      const IpHost::Reaction reaction = host_->receive(bytes_in(frame));
      rte_pktmbuf_free(frame);
      send(reaction.reply);
      if (const auto& seen = reaction.sighting) neighbours_.learn(seen->address, seen->mac, seen->asked_for_us);
    }
  }
}

// Frames wait here while the worker's mailbox is full, as after a sweep of many neighbours.
void StandalonePort::send(const IpHost::Bytes& frame) {
  const size_t room = rte_pktmbuf_data_room_size(send_pool_) - RTE_PKTMBUF_HEADROOM;
  const size_t longest = std::min(options_.link_mtu() + sizeof(wire::Ethernet), room);
  if (frame.empty() || frame.size() > longest || !device_.up) return;
  if (backlog_.size() == kMostWaiting) {
    unsent_++;
  } else {
    backlog_.push_back(frame);
  }
  send_backlog();
}

void StandalonePort::send_backlog() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    rte_mbuf* buffer = rte_pktmbuf_alloc(send_pool_);
    if (buffer == nullptr) return;
    fill(buffer, backlog_.front());
    if (queues_[0].send_for(0, {&buffer, 1}) == 0) return rte_pktmbuf_free(buffer);
  }
}

PortCounters StandalonePort::counters() const {
  PortCounters counters = Port::counters();
  counters.unsent += unsent_;
  return counters;
}

std::optional<wire::Gid> StandalonePort::next_hop(const wire::Gid& /*source*/, const wire::Gid& destination) {
  const auto on_link = [&](const Prefix& own) { return own.contains(destination); };
  if (std::ranges::any_of(host_->addresses(), on_link)) return destination;
  for (const wire::Gid& gateway : options_.gateways) {
    if (gateway.is_ipv4() == destination.is_ipv4()) return gateway;
  }
  return std::nullopt;
}

std::optional<Port::Offer> StandalonePort::offer_for(const wire::Gid& destination) {
  const std::optional<wire::Gid> source = host_->source_for(destination), hop = next_hop({}, destination);
  if (!source || !hop) return std::nullopt;
  return Offer{*source, *hop == destination ? 2 : 0};
}

}  // namespace roced::net
