#include "daemon/net/dpdk/dpdk_port.h"

#include <rte_ether.h>

#include <fstream>

#include "daemon/net/dpdk/dpdk_needs.h"
#include "daemon/net/dpdk/dpdk_queue.h"
#include "daemon/net/dpdk/qp_flows.h"
#include "daemon/net/driver_deadline.h"
#include "daemon/net/log.h"
#include "daemon/net/queues/buffers.h"

namespace roced::net {
namespace {

uint32_t longest_frame(const PortOptions& options) {
  return options.link_mtu() + RTE_ETHER_HDR_LEN + (options.vlan != 0 ? RTE_VLAN_HLEN : 0);
}

struct PortPools {
  PoolSize receive, send;
};

DpdkDevice::Layout usual_layout(const PortOptions& options, uint32_t workers) {
  const uint16_t queues = options.queues != 0 ? std::min<uint32_t>(options.queues, workers) : workers;
  return {queues, queues};
}

// Enough for every ring, mailbox and cache to be full at once. Each member of a bond has rings of its own.
PortPools size_pools(const PortOptions& options, const DpdkDevice::Layout& layout, uint32_t workers,
                     uint32_t frames_held) {
  const uint32_t members = std::max<size_t>(pci_devices_of(options.name).size(), 1);
  const uint32_t elsewhere = workers * 2 * (kCacheFrames + PortQueue::kMailboxFrames + kBurst) + 4 * kCacheFrames;
  // Some drivers keep twice their descriptors' worth, and some round a buffer down to whole kilobytes.
  return {{members * layout.receivers * 2 * layout.receive_descriptors + workers * frames_held + elsewhere,
           std::max<uint32_t>(2048, RTE_ALIGN_CEIL(options.link_mtu() + 64, 1024)), workers > 1},
          {members * layout.senders * layout.send_descriptors + elsewhere,
           std::max<uint32_t>(wire::kMaxFrame, longest_frame(options)), workers > 1}};
}

}  // namespace

size_t DpdkPort::pool_bytes(const PortOptions& options, uint32_t workers, uint32_t frames_held) {
  const PortPools pools = size_pools(options, usual_layout(options, workers), workers, frames_held);
  return pools.receive.bytes() + pools.send.bytes();
}

DpdkPort::DpdkPort(const PortSetup& setup)
    : StandalonePort(setup), timeout_(setup.timeout), frames_held_(setup.frames_held) {
  device_.pci_devices = pci_devices_of(options_.name);
  if (!setup.takes_over) {
    const DpdkDevice::Layout layout = nic_.emplace(options_, timeout_).configure(setup.workers);
    make_pools(layout, nic_->numa_node());
    start(layout);
    return;
  }
  int numa_node = SOCKET_ID_ANY;
  if (!device_.pci_devices.empty())
    std::ifstream("/sys/bus/pci/devices/" + device_.pci_devices.front() + "/numa_node") >> numa_node;
  make_pools(usual_layout(options_, setup.workers), numa_node);
}

void DpdkPort::make_pools(const DpdkDevice::Layout& layout, int numa_node) {
  const PortPools pools = size_pools(options_, layout, queues_.size(), frames_held_);
  receive_pool_ = make_pool(device_.name + "-in", pools.receive, numa_node);
  send_pool_ = make_pool(device_.name + "-out", pools.send, numa_node);
}

void DpdkPort::carry(state::Image& image) {
  if (image.is_loading()) set_mac(device_.mac);
}

// Clients hear nothing of it.
void DpdkPort::suspend() {
  close_drivers();
  running_ = false;
  DpdkDevice::give_up(nic_);
}

void DpdkPort::resume() {
  if (nic_) return;
  const DriverDeadline deadline(options_.flag(), DriverDeadline::Step::kOpen, timeout_);
  try {
    start(nic_.emplace(options_, timeout_).configure(queues_.size()));
  } catch (const ipc::Error& error) {
    throw ipc::Error(error.code(), options_.flag() + ": " + error.what());
  }
}

void DpdkPort::start(const DpdkDevice::Layout& layout) {
  device_.driver = nic_->driver();
  nic_->start(layout, receive_pool_);
  const bool steered =
      layout.receivers > 1 && layout.receivers == queues_.size() && steer_by_qp_number(nic_->id(), layout.receivers);
  set_mac(nic_->mac());
  for (size_t worker = 0; worker < queues_.size(); worker++) {
    PortQueue* relay = worker < layout.senders ? nullptr : &queues_.front();
    queues_[worker].set_driver(std::make_unique<DpdkQueue>(DpdkQueue::Setup{nic_->id(), static_cast<uint16_t>(worker),
                                                                            worker < layout.receivers, relay,
                                                                            longest_frame(options_), nic_->is_bond()}));
  }
  running_ = true;
  log_info(device_.name + " drives " + device_name(options_.name) + " through " + device_.driver + ", with " +
           std::to_string(layout.receivers) + (layout.receivers == 1 ? " receive queue" : " receive queues") +
           (steered      ? " and flow rules"
            : layout.rss ? " and RSS"
                         : ""));
  read_link();
}

void DpdkPort::read_link() {
  const DpdkDevice::Link link = nic_->link();
  device_.mbps = link.mbps.value_or(ipc::kNominalMbps);
  set_link(link.up);
}

void DpdkPort::stop(const char* reason) {
  if (!std::exchange(running_, false)) return;
  close_drivers();
  missed_before_reset_ += std::exchange(missed_, 0);
  set_link(false);
  log_warning(options_.flag() + ": " + reason);
}

// A virtual function cannot start until its parent is back, so this is tried every second.
void DpdkPort::restart() {
  if (ticks_to_restart_-- != 0) return;
  try {
    const DriverDeadline deadline(options_.flag(), DriverDeadline::Step::kOpen, timeout_);
    nic_ ? nic_->reset() : void(nic_.emplace(options_, timeout_));
    start(nic_->configure(queues_.size()));
    ticks_to_restart_ = 0;
    failure_.clear();
  } catch (const ipc::Error& error) {
    ticks_to_restart_ = Neighbours::kTicksPerSecond;
    if (std::exchange(failure_, error.what()) != error.what()) log_warning(options_.flag() + ": " + failure_);
  }
}

void DpdkPort::tick() {
  using Health = DpdkDevice::Health;
  StandalonePort::tick();
  // A take-over has failed, and the device has not opened again.
  if (!nic_) return set_link(false), restart();
  const Health health = nic_->health();
  if (health == Health::kGone) return stop("the device was removed or has failed; restart the daemon when it is back");
  // Its driver keeps the queues safe meanwhile, and allows no control calls.
  if (health == Health::kRecovering) return set_link(false);
  if (health == Health::kNeedsReset) stop("the device asks to be reset");
  if (!running_) return restart();
  nic_->tick();
  read_link();
}

void DpdkPort::admit(const ReceiveFilter& receive_filter) {
  StandalonePort::admit(receive_filter);
  std::set<wire::Mac> groups{{0x33, 0x33, 0, 0, 0, 1}};  // all IPv6 nodes
  for (const wire::Gid& address : receive_filter.addresses) {
    if (address.is_multicast()) {
      groups.insert(multicast_mac(address));
    } else if (!address.is_ipv4()) {
      groups.insert(multicast_mac(IpHost::solicited_node(address)));
    }
  }
  if (nic_) nic_->accept_groups(groups);
}

PortCounters DpdkPort::counters() const {
  if (running_ && nic_->health() == DpdkDevice::Health::kWell) missed_ = nic_->missed();
  PortCounters counters = StandalonePort::counters();
  counters.missed += missed_before_reset_ + missed_;
  return counters;
}

}  // namespace roced::net
