#pragma once

#include <functional>
#include <span>

#include "daemon/net/queues/frame.h"
#include "daemon/wire/parse.h"
#include "daemon/worker/scheduler.h"

namespace roced::worker {

// Takes a burst of frames through one stage after another: outer headers, ICRCs, the protocol. The scheduler then
// settles each QP that the burst has touched.
class Receiver {
 public:
  // Takes a packet for QP1, or says why not.
  using ManagementHandler = std::function<wire::Drop(uint32_t link, const wire::Packet& packet)>;

  explicit Receiver(Scheduler& scheduler, ManagementHandler on_management = {})
      : runtime_(scheduler.runtime()), scheduler_(scheduler), on_management_(std::move(on_management)) {}

  void receive(std::span<const net::Frame> frames);

 private:
  // Frames whose outer headers are sound.
  struct Arrivals {
    size_t count = 0;
    std::array<wire::Covered, net::kBurst> packets;
    struct Origin {
      ScheduledQp* qp;  // in the slot that the frame names, if any
      uint32_t length, link;
    };
    std::array<Origin, net::kBurst> origins;
    std::array<uint32_t, net::kBurst> icrcs;
  };

  size_t check_headers(std::span<const net::Frame> frames, Arrivals& arrivals);
  void run_protocol(const Arrivals& arrivals);
  void dispatch(const wire::Covered& covered, const Arrivals::Origin& origin);
  [[gnu::noinline]] void receive_unusual(wire::Packet packet, const Arrivals::Origin& origin);
  wire::Drop receive_unowned(const wire::Packet& packet, uint32_t link);
  void deliver(ScheduledQp& qp, const wire::Packet& packet, uint32_t link);

  transport::Runtime& runtime_;
  Scheduler& scheduler_;
  ManagementHandler on_management_;
};

}  // namespace roced::worker
