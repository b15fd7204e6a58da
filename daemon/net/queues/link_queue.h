#pragma once

#include <array>
#include <chrono>

#include "daemon/net/queues/frame.h"
#include "daemon/transport/frame_sink.h"

namespace roced::net {

class OtherWorkers;
class PortQueue;

// One worker's receive and transmit queue on one link.
class LinkQueue {
 public:
  // On a DPDK ring port, whose frames never leave the process, and arrive on the link `far_end`.
  LinkQueue(uint32_t link, uint32_t far_end, uint16_t port, uint16_t queue, rte_mempool* pool);
  LinkQueue(uint32_t link, PortQueue& outside, rte_mempool* pool);

  // On a ring port, has frames for the QPs of other workers go straight to those.
  void steer_through(OtherWorkers& others) { others_ = outside_ == nullptr ? &others : nullptr; }

  // Returns how many frames it stored. They have no VLAN tag, and are for this link's device.
  uint32_t receive(std::span<Frame, kBurst> frames);

  // For a worker that is held: whether `receive` may give frames that are in this process already.
  bool may_hold_frames() const;

  transport::FrameSink& sink() { return sink_; }
  bool has_output() const { return sink_.filled != 0 || refused_count_ != 0 || sink_.supplied == 0; }
  bool is_backed_up() const { return refused_count_ != 0; }
  // Sends what the sink holds, which the worker has sealed, and returns how many frames left. Frames that the port has
  // no room for are kept, and hold up the sink.
  uint32_t send();

  // For a worker that sleeps: a descriptor that becomes readable when frames arrive, or -1, and how long it may go
  // without looking. Ask for the second just before every sleep: asking arms the first. A ring needs neither, since
  // each worker reads only the rings that it writes.
  int wake_fd() const;
  std::chrono::nanoseconds longest_sleep() const;

 private:
  uint32_t transmit(rte_mbuf** frames, uint32_t count);
  [[gnu::noinline]] uint32_t steer(std::span<rte_mbuf* const> frames);
  uint32_t send_to(uint32_t worker, std::span<rte_mbuf*> frames);
  void resupply(uint32_t used);

  transport::FrameSink sink_;
  std::array<rte_mbuf*, transport::FrameSink::kCapacity> buffers_{}, refused_{};
  uint32_t refused_count_ = 0;
  uint32_t link_, far_end_ = 0;
  uint16_t port_ = 0, queue_ = 0;
  PortQueue* outside_ = nullptr;
  OtherWorkers* others_ = nullptr;
  rte_mempool* pool_;
};

}  // namespace roced::net
