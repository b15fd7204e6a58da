#include "daemon/net/dpdk/dpdk_queue.h"

#include <rte_ethdev.h>

namespace roced::net {

uint32_t DpdkQueue::receive(std::span<rte_mbuf*, kBurst> frames) {
  // A bond sends its LACP frames only from a transmit call, and needs one every 100 ms.
  if (setup_.bond && setup_.queue == 0 && ++polls_ % 32 == 0) rte_eth_tx_burst(setup_.port, 0, frames.data(), 0);
  const uint32_t count = setup_.receives ? rte_eth_rx_burst(setup_.port, setup_.queue, frames.data(), kBurst) : 0;
  if (count != 0) nap_ = kShortestNap;
  // A buffer holds the longest frame, but some devices use only a part of each.
  for (rte_mbuf* frame : frames.first(count)) rte_pktmbuf_linearize(frame);
  return count;
}

uint32_t DpdkQueue::transmit(std::span<rte_mbuf*> frames) {
  nap_ = kShortestNap;
  // Some drivers stop for good at a frame that is too long.
  const auto too_long =
      std::ranges::find_if(frames, [&](rte_mbuf* frame) { return frame->data_len > setup_.longest_frame; });
  if (too_long == frames.begin()) {
    rte_pktmbuf_free(frames[0]);
    errors_.add();
    return 1;
  }
  frames = {frames.begin(), too_long};
  return setup_.relay != nullptr ? setup_.relay->send_for(setup_.queue, frames)
                                 : rte_eth_tx_burst(setup_.port, setup_.queue, frames.data(), frames.size());
}

Duration DpdkQueue::prepare_to_sleep() {
  return setup_.receives ? std::exchange(nap_, std::min(nap_ + nap_ / 4, kLongestNap)) : kForever;
}

}  // namespace roced::net
