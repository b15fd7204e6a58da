#pragma once

#include "daemon/control/qp_numbers.h"
#include "daemon/control/worker_pool.h"
#include "daemon/net/device.h"

namespace roced::control {

// Chooses the worker of each new QP, and so its number.
//
// A worker weighs one for each of its QPs, and up to kFullLoad more for how busy it has just been. A QP goes to the
// lightest worker that already serves one of its CQs or its SRQ. It goes to the lightest of all instead if that has no
// QP yet, or is far lighter. It goes to a stalled worker only if all are.
class QpPlacement {
 public:
  static constexpr uint32_t kFullLoad = 16;

  // What the choice depends on, of one worker.
  struct Candidate {
    uint32_t qps = 0;
    double load = 0;  // from 0 to 1
    bool shares_queues = false, stalled = false, full = false;
  };
  static uint32_t choose(std::span<const Candidate> workers);

  QpPlacement(uint32_t worker_count, WorkerPool& workers) : workers_(workers), numbers_(worker_count) {}

  // At most QpNumbers::kCapacity may be out at once. `sharers` are the workers that serve the QP's CQs or SRQ.
  // The worker is one of the first `lanes`, and its number is the QP's lane.
  wire::Qpn take(const net::Device& device, WorkerSet sharers, uint32_t lanes);
  void give_back(const net::Device& device, wire::Qpn qpn);
  uint32_t owned_by(uint32_t worker) const;

  // The numbers that are unused. Each of the others is then adopted.
  void carry(state::Image& image) { numbers_.carry(image); }
  void adopt(const net::Device& device, wire::Qpn qpn, uint32_t worker);

 private:
  using Counts = std::array<uint32_t, ipc::kMaxWorkers>;

  // The pair's devices are counted apart. Two ends that make their QPs alike then get the same workers, and their
  // frames stay on one core.
  Counts& counts_for(const net::Device& device) { return counts_[device.driver == "pair" ? device.number : 0]; }

  WorkerPool& workers_;
  QpNumbers numbers_;
  std::array<Counts, 2> counts_{};
};

}  // namespace roced::control
