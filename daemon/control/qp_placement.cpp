#include "daemon/control/qp_placement.h"

namespace roced::control {

uint32_t QpPlacement::choose(std::span<const Candidate> workers) {
  // Load counts in quarters, so that a trickle of traffic changes nothing.
  const auto weight = [](const Candidate& worker) {
    return worker.qps + static_cast<uint32_t>(worker.load * 4 + 0.25) * kFullLoad / 4;
  };
  const auto lightest = std::ranges::min_element(workers, {}, [&](const Candidate& worker) {
    return std::tuple(worker.full, worker.stalled, weight(worker), !worker.shares_queues);
  });
  const auto nearest = std::ranges::min_element(workers, {}, [&](const Candidate& worker) {
    return std::tuple(worker.full, worker.stalled, !worker.shares_queues, weight(worker));
  });
  const bool apart = lightest->qps == 0 || weight(*nearest) > 2 * weight(*lightest) + kFullLoad / 2;
  return (apart ? lightest : nearest) - workers.begin();
}

wire::Qpn QpPlacement::take(const net::Device& device, WorkerSet sharers, uint32_t lanes) {
  Counts& counts = counts_for(device);
  std::array<Candidate, ipc::kMaxWorkers> candidates;
  for (uint32_t worker = 0; worker < workers_.size(); worker++) {
    candidates[worker] = {counts[worker], workers_[worker].load(), sharers[worker], workers_.is_stalled(worker),
                          !numbers_.has_number_for(worker)};
  }
  const uint32_t worker = choose({candidates.data(), std::min(lanes, workers_.size())});
  const wire::Qpn qpn = numbers_.take(worker);
  adopt(device, qpn, worker);
  return qpn;
}

void QpPlacement::adopt(const net::Device& device, wire::Qpn qpn, uint32_t worker) {
  counts_for(device)[worker]++;
  workers_.set_owner(qpn, worker);
}

void QpPlacement::give_back(const net::Device& device, wire::Qpn qpn) {
  counts_for(device)[workers_.owner_of(qpn)]--;
  numbers_.give_back(qpn);
}

uint32_t QpPlacement::owned_by(uint32_t worker) const { return counts_[0][worker] + counts_[1][worker]; }

}  // namespace roced::control
