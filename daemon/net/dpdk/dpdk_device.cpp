#include "daemon/net/dpdk/dpdk_device.h"

#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_timer.h>

#include <bit>

#include "daemon/net/dpdk/dpdk_needs.h"
#include "daemon/net/dpdk/eal.h"
#include "daemon/net/driver_deadline.h"
#include "daemon/net/log.h"
#include "daemon/net/queues/buffers.h"
#include "ipc/support/error.h"

namespace roced::net {
namespace {

using Health = DpdkDevice::Health;

constexpr std::array<std::pair<rte_eth_event_type, Health>, 5> kHealthAfter{{
    {RTE_ETH_EVENT_INTR_RESET, Health::kNeedsReset},
    {RTE_ETH_EVENT_INTR_RMV, Health::kGone},
    {RTE_ETH_EVENT_ERR_RECOVERING, Health::kRecovering},
    {RTE_ETH_EVENT_RECOVERY_SUCCESS, Health::kWell},
    {RTE_ETH_EVENT_RECOVERY_FAILED, Health::kGone},
}};

// On DPDK's interrupt thread, where a device may not be stopped.
int note_event(uint16_t /*port*/, rte_eth_event_type event, void* health, void* /*result*/) {
  for (const auto& [known, after] : kHealthAfter) {
    if (known == event) static_cast<std::atomic<Health>*>(health)->store(after);
  }
  return 0;
}

void check_driver(int result, const std::string& what) {
  if (result != 0) throw_dpdk_error(what + take_dpdk_complaint(), std::abs(result));
}

rte_eth_dev_info description_of(uint16_t id) {
  rte_eth_dev_info description{};
  check_driver(rte_eth_dev_info_get(id, &description), "describe the device");
  return description;
}

std::optional<uint16_t> find_device(const std::string& name) {
  for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS; id = rte_eth_find_next(id + 1)) {
    rte_eth_dev_info description{};
    if (rte_eth_dev_info_get(id, &description) == 0 && name == rte_dev_name(description.device)) return id;
  }
  return std::nullopt;
}

}  // namespace

DpdkDevice::DpdkDevice(const PortOptions& options, std::chrono::nanoseconds timeout)
    : options_(options), timeout_(timeout) {
  // The EAL has already probed hardware, unless another daemon had it then.
  for (const std::string& address : pci_devices_of(options.name)) {
    if (!find_device(address)) rte_dev_probe((is_virtual(options.name) ? address : options.name).c_str());
  }
  if (is_virtual(options.name)) remove_stale_socket(options.name);
  const bool probed = !is_virtual(options.name) || rte_dev_probe(in_own_words(options.name).c_str()) == 0;
  const std::optional<uint16_t> id = probed ? find_device(device_name(options.name)) : std::nullopt;
  if (!id) {
    throw ipc::Error(ENODEV, "no DPDK driver took the device" + take_dpdk_complaint() +
                                 (is_virtual(options.name) ? "; check its arguments, run as root"
                                                           : "; check its arguments and that no other process has it") +
                                 ", and install its driver (Debian's librte-net-*)");
  }
  id_ = *id;
  driver_ = description_of(id_).driver_name;
  if (driver_ == "net_memif") {
    log_warning("DPDK's memif driver can crash this daemon when its peer dies; --shared-link does not");
  }
  if (driver_ == "net_ena") rte_timer_subsystem_init();
  for (const auto& [event, after] : kHealthAfter) rte_eth_dev_callback_register(id_, event, note_event, &health_);
}

DpdkDevice::~DpdkDevice() {
  const DriverDeadline deadline(options_.flag(), DriverDeadline::Step::kClose, timeout_);
  for (const auto& [event, after] : kHealthAfter) {
    while (rte_eth_dev_callback_unregister(id_, event, note_event, &health_) == -EAGAIN) rte_pause();
  }
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

void DpdkDevice::give_up(std::optional<DpdkDevice>& device) {
  if (!device) return;
  std::vector<rte_device*> parts{description_of(device->id_).device};
  for (const uint16_t member : device->members()) {
    if (member != device->id_) parts.push_back(description_of(member).device);
  }
  device.reset();
  for (rte_device* part : parts) rte_dev_remove(part);
}

// The hardware behind it, which is itself unless it is a bond.
std::vector<uint16_t> DpdkDevice::members() const {
  std::vector<uint16_t> ids;
  for (const std::string& address : pci_devices_of(options_.name)) {
    if (const std::optional<uint16_t> id = find_device(address)) ids.push_back(*id);
  }
  return ids;
}

int DpdkDevice::numa_node() const {
  const std::vector<uint16_t> hardware = members();
  return rte_eth_dev_socket_id(hardware.empty() ? id_ : hardware.front());
}

uint16_t DpdkDevice::queues_for(uint32_t workers, uint16_t offered) const {
  uint32_t count = std::min<uint32_t>({workers, offered, options_.queues != 0 ? options_.queues : workers});
  for (const uint16_t member : members()) {
    const std::string_view driver = description_of(member).driver_name;
    if (driver == "net_e1000_em") count = 1;  // it offers a second queue, which most of its devices lack
    if (driver == "net_vmxnet3") count = std::bit_floor(count);
  }
  return count;
}

DpdkDevice::Layout DpdkDevice::configure(uint32_t workers) {
  rte_eth_conf wanted{};
  const auto apply = [&](uint16_t receivers, uint16_t senders) {
    if (const int result = rte_eth_dev_configure(id_, receivers, senders, &wanted); result != 0) {
      throw ipc::Error(-result, "the device refused its settings" + take_dpdk_complaint() +
                                    (wanted.rxmode.mtu > RTE_ETHER_MTU ? "; try without --mtu"
                                     : receivers > 1                   ? "; try --queues 1, or check its arguments"
                                                                       : "; check its arguments"));
    }
  };
  // A bond takes on its members when it is first configured, and only then knows what they offer.
  if (is_bond()) apply(1, 1);
  const rte_eth_dev_info offered = description_of(id_);

  // Without RSS a device chooses the queue itself, so all that are set up are read.
  Layout layout{queues_for(workers, offered.max_rx_queues), queues_for(workers, offered.max_tx_queues)};
  const uint64_t hashes = offered.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
  layout.rss = layout.receivers > 1 && hashes != 0;
  if (layout.rss) {
    wanted.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    wanted.rx_adv_conf.rss_conf.rss_hf = hashes;
  }
  wanted.rxmode.mtu = options_.link_mtu();
  if (options_.vlan != 0) wanted.rxmode.offloads = offered.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  wanted.intr_conf.rmv = (*offered.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0 ? 1 : 0;
  apply(layout.receivers, layout.senders);
  set_mtu();
  check_driver(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &layout.receive_descriptors, &layout.send_descriptors),
               "size the queues");
  return layout;
}

// Some drivers, such as ena and mlx5, tell the hardware only here. A bond tells its members as it starts.
void DpdkDevice::set_mtu() const {
  if (options_.mtu == 0 || is_virtual(options_.name)) return;
  const int result = rte_eth_dev_set_mtu(id_, options_.mtu);
  if (result == 0 || (result == -ENOTSUP && options_.mtu <= RTE_ETHER_MTU)) return;
  if (result == -ENOTSUP) {
    return log_warning(options_.flag() + ": its driver cannot set an MTU; check full-size frames with roce-selftest");
  }
  throw ipc::Error(-result, "the device refused its MTU" + take_dpdk_complaint() +
                                "; try without --mtu, or for a virtual function raise the MTU of its parent");
}

void DpdkDevice::start(const Layout& layout, rte_mempool* pool) {
  const int node = numa_node();
  for (uint16_t queue = 0; queue < layout.receivers; queue++) {
    check_driver(rte_eth_rx_queue_setup(id_, queue, layout.receive_descriptors, node, nullptr, pool),
                 "set up a receive queue");
  }
  for (uint16_t queue = 0; queue < layout.senders; queue++) {
    check_driver(rte_eth_tx_queue_setup(id_, queue, layout.send_descriptors, node, nullptr), "set up a transmit queue");
  }
  check_dma_mappings();
  check_driver(rte_eth_dev_start(id_), "start the device");
  check_dma_mappings();
  filter_vlan();
  all_multicast_ = rte_eth_allmulticast_enable(id_) == 0;
}

// A device that can filter may drop every tag that it was not told of. bnxt can be told only once it has started.
void DpdkDevice::filter_vlan() const {
  if (options_.vlan == 0 || (description_of(id_).rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) == 0) return;
  if (rte_eth_dev_vlan_filter(id_, options_.vlan, 1) == 0) return;
  rte_eth_dev_set_vlan_offload(id_, rte_eth_dev_get_vlan_offload(id_) & ~RTE_ETH_VLAN_FILTER_OFFLOAD);
  log_warning(options_.flag() + ": the device refused a filter for its VLAN" + take_dpdk_complaint() +
              "; if its host tags its frames for it, leave out --vlan");
}

// A virtual function that is not trusted may agree to all multicast and get none, so it is given the list as well. A
// device that has neither filter, and cannot be promiscuous, filters nothing.
void DpdkDevice::accept_groups(const std::set<wire::Mac>& groups) {
  if (health_ != Health::kWell || (is_virtual(options_.name) && !is_bond())) return;
  std::vector<rte_ether_addr> list(groups.size());
  std::ranges::transform(groups, list.begin(), [](const wire::Mac& mac) { return std::bit_cast<rte_ether_addr>(mac); });
  int result = -ENOTSUP;
  for (const uint16_t id : is_bond() ? members() : std::vector{id_}) {
    result = rte_eth_dev_set_mc_addr_list(id, list.data(), list.size());
  }
  if (result == 0 || all_multicast_ || rte_eth_promiscuous_enable(id_) == 0 || result == -ENOTSUP) return;
  log_warning(options_.flag() + ": the device refused " + std::to_string(list.size()) +
              " multicast addresses; for a virtual function, run `ip link set PARENT vf N trust on` on its host");
}

void DpdkDevice::reset() {
  // An event that comes meanwhile asks for another reset.
  Health expected = Health::kNeedsReset;
  health_.compare_exchange_strong(expected, Health::kWell);
  const int result = rte_eth_dev_reset(id_);
  check_driver(result == -ENOTSUP ? rte_eth_dev_stop(id_) : result, "reset the device");
}

void DpdkDevice::tick() const {
  if (driver_ == "net_ena") rte_timer_manage();
}

wire::Mac DpdkDevice::mac() const {
  rte_ether_addr mac{};
  check_driver(rte_eth_macaddr_get(id_, &mac), "read the MAC address");
  return std::bit_cast<wire::Mac>(mac);
}

DpdkDevice::Link DpdkDevice::link() const {
  rte_eth_link link{};
  const int result = rte_eth_link_get_nowait(id_, &link);
  if (result != 0) return {result == -ENOTSUP, std::nullopt};
  const uint32_t mbps = link.link_speed;
  const bool known = mbps != RTE_ETH_SPEED_NUM_NONE && mbps != RTE_ETH_SPEED_NUM_UNKNOWN;
  return {link.link_status == RTE_ETH_LINK_UP, known ? std::optional(mbps) : std::nullopt};
}

uint64_t DpdkDevice::missed() const {
  rte_eth_stats statistics{};
  return rte_eth_stats_get(id_, &statistics) == 0 ? statistics.imissed + statistics.ierrors : 0;
}

}  // namespace roced::net
