#include "daemon/net/network.h"

#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <cstring>

#include "ipc/error.h"

namespace roced::net {
namespace {

constexpr uint32_t kLinks = 3, kLoopback = 2;
constexpr uint32_t kRingFrames = 128, kCacheFrames = 128;
constexpr uint32_t kBufferBytes = RTE_PKTMBUF_HEADROOM + wire::kMaxFrame;

// Enough for every queue and cache to be full at once.
uint32_t frames_needed(uint32_t workers, uint32_t frames_held) {
  return workers * (kLinks * (kRingFrames + 2 * kBurst) + 2 * kCacheFrames + frames_held);
}

// Without hugepages no buffer may cross a page that it would fit in; allow for that, and for the EAL's own needs.
size_t megabytes_for(uint32_t frames) { return 16 + (size_t{frames} * 2 * kBufferBytes >> 20); }

[[noreturn]] void fail(const std::string& what, int error) {
  throw ipc::Error(error, "DPDK could not " + what + ": " + rte_strerror(error));
}

rte_mempool* make_pool(uint32_t frames) {
  rte_mempool* pool = rte_pktmbuf_pool_create("frames", frames, kCacheFrames, 0, kBufferBytes, SOCKET_ID_ANY);
  if (pool == nullptr) fail("allocate frame buffers", rte_errno);
  return pool;
}

// Ring n is written and read by worker n alone.
std::vector<rte_ring*> make_rings(const std::string& name, uint32_t workers) {
  std::vector<rte_ring*> rings;
  for (uint32_t worker = 0; worker < workers; worker++) {
    rings.push_back(rte_ring_create((name + std::to_string(worker)).c_str(), kRingFrames, SOCKET_ID_ANY,
                                    RING_F_SP_ENQ | RING_F_SC_DEQ));
    if (rings.back() == nullptr) fail("make a ring", rte_errno);
  }
  return rings;
}

uint16_t start_port(const char* name, const std::vector<rte_ring*>& in, const std::vector<rte_ring*>& out,
                    rte_mempool* pool) {
  const auto queues = static_cast<uint16_t>(in.size());
  const int port = rte_eth_from_rings(name, in.data(), queues, out.data(), queues, SOCKET_ID_ANY);
  if (port < 0) fail("make a ring port", rte_errno);
  const auto check = [](int result) {
    if (result != 0) fail("start a port", -result);
  };
  const rte_eth_conf configuration{};
  check(rte_eth_dev_configure(port, queues, queues, &configuration));
  for (uint16_t queue = 0; queue < queues; queue++) {
    check(rte_eth_rx_queue_setup(port, queue, kRingFrames, SOCKET_ID_ANY, nullptr, pool));
    check(rte_eth_tx_queue_setup(port, queue, kRingFrames, SOCKET_ID_ANY, nullptr));
  }
  check(rte_eth_dev_start(port));
  return port;
}

// The MAC address is random, and the GUID is its EUI-64, so that daemons side by side differ.
Device make_pair_device(uint8_t number) {
  wire::Mac mac{};
  rte_eth_random_addr(mac.data());
  const std::array<uint8_t, 8> eui{
      static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xFF, 0xFE, mac[3], mac[4], mac[5]};
  return {.name = "roced" + std::to_string(number),
          .mac = mac,
          .address = wire::Gid::from_ipv4({127, 47, 91, static_cast<uint8_t>(number + 1)}),
          .guid = std::bit_cast<uint64_t>(eui),
          .mtu = IBV_MTU_4096,
          .link = number};
}

}  // namespace

Network::Network(uint32_t workers, uint32_t frames_held)
    : eal_(megabytes_for(frames_needed(workers, frames_held))), pool_(make_pool(frames_needed(workers, frames_held))) {
  const std::vector<rte_ring*> forth = make_rings("forth", workers), back = make_rings("back", workers),
                               loop = make_rings("loop", workers);
  ports_ = {start_port("roced0", back, forth, pool_), start_port("roced1", forth, back, pool_),
            start_port("loopback", loop, loop, pool_)};
  devices_ = {make_pair_device(0), make_pair_device(1)};
}

std::vector<LinkQueue> Network::queues_for(uint32_t worker) const {
  std::vector<LinkQueue> queues;
  for (uint32_t link = 0; link < ports_.size(); link++) queues.emplace_back(link, ports_[link], worker, pool_);
  return queues;
}

std::optional<transport::Path> Network::find_path(const Device& from, const ibv_global_route& to) const {
  const auto address = std::bit_cast<wire::Gid>(to.dgid);
  for (const Device& device : devices_) {
    if (device.address != address) continue;
    wire::Route route{from.mac, device.mac, from.address, address};
    route.traffic_class = to.traffic_class;
    route.flow_label = to.flow_label;
    if (to.hop_limit != 0) route.hop_limit = to.hop_limit;
    return transport::Path{&device == &from ? kLoopback : from.link, route};
  }
  return std::nullopt;
}

}  // namespace roced::net
