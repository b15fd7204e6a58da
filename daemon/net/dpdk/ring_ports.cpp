#include "daemon/net/dpdk/ring_ports.h"

#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <vector>

#include "daemon/net/queues/buffers.h"

namespace roced::net {
namespace {

std::vector<rte_ring*> make_rings(const std::string& name, uint32_t workers) {
  std::vector<rte_ring*> rings;
  for (uint32_t worker = 0; worker < workers; worker++) {
    rings.push_back(rte_ring_create((name + std::to_string(worker)).c_str(), kRingFrames, SOCKET_ID_ANY,
                                    RING_F_SP_ENQ | RING_F_SC_DEQ));
    if (rings.back() == nullptr) throw_dpdk_error("make a ring", rte_errno);
  }
  return rings;
}

uint16_t start_port(const char* name, const std::vector<rte_ring*>& in, const std::vector<rte_ring*>& out,
                    rte_mempool* pool) {
  const auto queues = static_cast<uint16_t>(in.size());
  const int port = rte_eth_from_rings(name, in.data(), queues, out.data(), queues, SOCKET_ID_ANY);
  if (port < 0) throw_dpdk_error("make a ring port", rte_errno);
  const auto check = [](int result) {
    if (result != 0) throw_dpdk_error("start a port", -result);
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

}  // namespace

uint16_t start_loopback(const std::string& name, uint32_t workers, rte_mempool* pool) {
  const std::vector<rte_ring*> rings = make_rings(name + "-", workers);
  return start_port(name.c_str(), rings, rings, pool);
}

std::array<uint16_t, 2> start_pair(uint32_t workers, rte_mempool* pool) {
  const std::vector<rte_ring*> forth = make_rings("forth", workers), back = make_rings("back", workers);
  return {start_port("pair0", back, forth, pool), start_port("pair1", forth, back, pool)};
}

}  // namespace roced::net
