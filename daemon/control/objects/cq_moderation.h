#pragma once

#include <optional>
#include <vector>

#include "daemon/control/worker_pool.h"
#include "ipc/messages.h"

namespace roced::control {

// Moderates a CQ's events on every worker, for as long as this lasts. A CQ may have one at a time.
class CqModeration {
 public:
  CqModeration(const WorkerPool& workers, transport::CompletionQueue& cq, uint32_t lanes, const ipc::ModerateCq& wanted)
      : request(wanted), workers_(workers), cq_(cq), lanes_(lanes) {
    const transport::Time period = std::chrono::microseconds(request.microseconds);
    for (uint32_t lane = 0; lane < lanes; lane++) {
      workers_.call(workers_.worker_of(lane), [&](WorkerState state) {
        cq.moderate(lane, &lanes_[lane].emplace(state.runtime.moderation_timers, request.count, period,
                                                [&cq] { cq.send_event(); }));
      });
    }
  }
  CqModeration(const CqModeration&) = delete;
  CqModeration& operator=(const CqModeration&) = delete;
  ~CqModeration() {
    for (uint32_t lane = 0; lane < lanes_.size(); lane++)
      workers_.call(workers_.worker_of(lane), [&](WorkerState /*unused*/) { cq_.moderate(lane, nullptr); });
  }

  const ipc::ModerateCq request;

 private:
  const WorkerPool& workers_;
  transport::CompletionQueue& cq_;
  std::vector<std::optional<transport::Moderation>> lanes_;
};

}  // namespace roced::control
