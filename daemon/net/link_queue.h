#pragma once

#include <array>

#include "daemon/net/frame.h"
#include "daemon/transport/frame_sink.h"

namespace roced::net {

// One worker's receive and transmit queue on one DPDK port.
class LinkQueue {
 public:
  LinkQueue(uint32_t link, uint16_t port, uint16_t queue, rte_mempool* pool);

  // Returns how many frames it stored.
  uint32_t receive(std::span<Frame, kBurst> frames);

  transport::FrameSink& sink() { return sink_; }
  bool has_output() const { return sink_.filled != 0 || refused_count_ != 0 || sink_.supplied == 0; }
  // Seals and sends what the sink holds, and returns how many frames left. Frames that the port has no room for
  // are kept, and hold up the sink.
  uint32_t flush();

 private:
  uint32_t transmit(rte_mbuf** frames, uint32_t count);
  void resupply(uint32_t used);

  transport::FrameSink sink_;
  std::array<rte_mbuf*, transport::FrameSink::kCapacity> buffers_{}, refused_{};
  uint32_t refused_count_ = 0;
  uint32_t link_;
  uint16_t port_, queue_;
  rte_mempool* pool_;
};

}  // namespace roced::net
