#pragma once

#include "daemon/net/queues/port_queue.h"

namespace roced::net {

// One worker's queues on a DPDK device. Few drivers can interrupt, so a sleeping worker looks again after a nap, which
// grows while the link is quiet.
class DpdkQueue : public DriverQueue {
 public:
  struct Setup {
    uint16_t port, queue;
    bool receives;
    PortQueue* relay;  // to send through, if it has no transmit queue of its own
    uint32_t longest_frame;
    bool bond;
  };

  explicit DpdkQueue(const Setup& setup) : setup_(setup) {}

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override;
  uint32_t transmit(std::span<rte_mbuf*> frames) override;
  Duration prepare_to_sleep() override;
  uint64_t send_errors() override { return errors_.read(); }

 private:
  static constexpr Duration kShortestNap = std::chrono::microseconds(20), kLongestNap = std::chrono::milliseconds(1);

  const Setup setup_;
  Duration nap_ = kShortestNap;
  uint32_t polls_ = 0;
  SharedCounter errors_;
};

}  // namespace roced::net
