#include "daemon/net/dpdk/dpdk_port.h"

#include <rte_dev.h>
#include <rte_ethdev.h>

#include "daemon/net/dpdk/dpdk_needs.h"
#include "daemon/net/dpdk/eal.h"
#include "daemon/net/log.h"

namespace roced::net {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kReceiveDescriptors = 1024;

// Few drivers can interrupt, so a sleeping worker looks again after a nap, which grows while the link is quiet.
class DpdkQueue : public DriverQueue {
 public:
  // Without a transmit queue of its own, it sends through `relay`.
  DpdkQueue(uint16_t port, uint16_t queue, bool receives, PortQueue* relay, uint32_t longest_frame)
      : port_(port), queue_(queue), receives_(receives), relay_(relay), longest_frame_(longest_frame) {}

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override {
    const uint32_t count = receives_ ? rte_eth_rx_burst(port_, queue_, frames.data(), kBurst) : 0;
    if (count != 0) nap_ = kShortestNap;
    return count;
  }

  uint32_t transmit(std::span<rte_mbuf*> frames) override {
    nap_ = kShortestNap;
    // Some drivers stop for good at a frame that is too long.
    const auto too_long =
        std::ranges::find_if(frames, [&](rte_mbuf* frame) { return frame->data_len > longest_frame_; });
    if (too_long == frames.begin()) {
      rte_pktmbuf_free(frames[0]);
      errors_.add();
      return 1;
    }
    frames = {frames.begin(), too_long};
    return relay_ != nullptr ? relay_->send_for(queue_, frames)
                             : rte_eth_tx_burst(port_, queue_, frames.data(), frames.size());
  }

  Duration prepare_to_sleep() override {
    return receives_ ? std::exchange(nap_, std::min(nap_ + nap_ / 4, kLongestNap)) : kForever;
  }
  uint64_t send_errors() override { return errors_.read(); }

 private:
  static constexpr Duration kShortestNap = 20us, kLongestNap = 1ms;

  uint16_t port_, queue_;
  bool receives_;
  PortQueue* relay_;
  uint32_t longest_frame_;
  Duration nap_ = kShortestNap;
  SharedCounter errors_;
};

uint32_t longest_frame(const PortOptions& options) {
  return options.link_mtu() + RTE_ETHER_HDR_LEN + (options.vlan != 0 ? RTE_VLAN_HLEN : 0);
}

void check_driver(int result, const std::string& what) {
  if (result != 0) throw_dpdk_error(what + take_dpdk_complaint(), std::abs(result));
}

}  // namespace

DpdkPort::Handle::Handle(const std::string& arguments) {
  // The EAL has already probed hardware.
  const std::string name = device_name(arguments);
  const bool probed = !is_virtual(arguments) || rte_dev_probe(arguments.c_str()) == 0;
  for (id = rte_eth_find_next(0); probed && id < RTE_MAX_ETHPORTS; id = rte_eth_find_next(id + 1)) {
    rte_eth_dev_info information{};
    if (rte_eth_dev_info_get(id, &information) == 0 && name == rte_dev_name(information.device)) return;
  }
  throw ipc::Error(ENODEV, "no DPDK driver took the device" + take_dpdk_complaint() +
                               "; check its arguments, run as root, and install its driver (Debian's librte-net-*)");
}

DpdkPort::Handle::~Handle() {
  rte_eth_dev_stop(id);
  rte_eth_dev_close(id);
}

PoolSize DpdkPort::receive_pool(const PortOptions& options, uint32_t workers, uint32_t frames_held) {
  // Some drivers keep twice their descriptors' worth, and some round a buffer down to whole kilobytes.
  const uint32_t for_worker = 2 * kReceiveDescriptors + 2 * kCacheFrames + PortQueue::kMailboxFrames + frames_held;
  return {workers * for_worker + 4 * kCacheFrames,
          std::max<uint32_t>(2048, RTE_ALIGN_CEIL(options.link_mtu() + 64, 1024)), workers > 1};
}

DpdkPort::DpdkPort(const PortSetup& setup) : StandalonePort(setup), handle_(options_.name) {
  start(setup);
  rte_ether_addr mac{};
  check_driver(rte_eth_macaddr_get(handle_.id, &mac), "read the MAC address");
  set_mac(std::bit_cast<wire::Mac>(mac));
  read_link();
}

void DpdkPort::start(const PortSetup& setup) {
  const uint16_t id = handle_.id;
  rte_eth_dev_info offered{};
  check_driver(rte_eth_dev_info_get(id, &offered), "describe the device");
  device_.driver = offered.driver_name;
  if (device_.driver == "net_memif") {
    log_warning("DPDK's memif driver can crash this daemon when its peer dies; --shared-link does not");
  }

  // Without RSS a device chooses the queue itself, so all that are set up are read.
  const uint16_t receivers = std::min<uint32_t>(setup.workers, offered.max_rx_queues);
  const uint16_t senders = std::min<uint32_t>(setup.workers, offered.max_tx_queues);
  rte_eth_conf wanted{};
  wanted.rxmode.mtu = options_.link_mtu();
  const uint64_t hashes = offered.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
  const bool rss = receivers > 1 && hashes != 0;
  if (rss) {
    wanted.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    wanted.rx_adv_conf.rss_conf.rss_hf = hashes;
  }
  if (const int result = rte_eth_dev_configure(id, receivers, senders, &wanted); result != 0) {
    throw ipc::Error(-result, "the device refused its settings" + take_dpdk_complaint() +
                                  (options_.mtu != 0 ? "; try without --mtu" : "; check its arguments"));
  }

  uint16_t to_receive = kReceiveDescriptors, to_send = kSendDescriptors;
  check_driver(rte_eth_dev_adjust_nb_rx_tx_desc(id, &to_receive, &to_send), "size the queues");
  const int node = rte_eth_dev_socket_id(id);
  rte_mempool* pool = make_pool(device_.name, receive_pool(options_, setup.workers, setup.frames_held), node);
  for (uint16_t queue = 0; queue < receivers; queue++) {
    check_driver(rte_eth_rx_queue_setup(id, queue, to_receive, node, nullptr, pool), "set up a receive queue");
  }
  for (uint16_t queue = 0; queue < senders; queue++) {
    check_driver(rte_eth_tx_queue_setup(id, queue, to_send, node, nullptr), "set up a transmit queue");
  }
  check_driver(rte_eth_dev_start(id), "start the device");
  // Neighbour discovery needs multicast. A device that can do neither of these filters nothing.
  if (rte_eth_allmulticast_enable(id) != 0 && !is_virtual(options_.name)) rte_eth_promiscuous_enable(id);

  for (uint32_t worker = 0; worker < setup.workers; worker++) {
    PortQueue* relay = worker < senders ? nullptr : &queues_.front();
    queues_[worker].set_driver(
        std::make_unique<DpdkQueue>(id, worker, worker < receivers, relay, longest_frame(options_)));
  }
  log_info(device_.name + " drives " + device_name(options_.name) + " through " + device_.driver + ", with " +
           std::to_string(receivers) + (receivers == 1 ? " receive queue" : " receive queues") +
           (rss ? " and RSS" : ""));
}

void DpdkPort::read_link() {
  rte_eth_link link{};
  const int result = rte_eth_link_get_nowait(handle_.id, &link);
  const bool known = link.link_speed != RTE_ETH_SPEED_NUM_NONE && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN;
  device_.mbps = result == 0 && known ? link.link_speed : ipc::kNominalMbps;
  set_link(result == -ENOTSUP || (result == 0 && link.link_status == RTE_ETH_LINK_UP));
}

void DpdkPort::tick() {
  StandalonePort::tick();
  read_link();
}

PortCounters DpdkPort::counters() const {
  PortCounters counters = StandalonePort::counters();
  rte_eth_stats statistics{};
  if (rte_eth_stats_get(handle_.id, &statistics) == 0) counters.missed += statistics.imissed + statistics.ierrors;
  return counters;
}

}  // namespace roced::net
