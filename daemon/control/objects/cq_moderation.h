#pragma once

#include <optional>
#include <vector>

#include "daemon/control/worker_pool.h"
#include "ipc/messages.h"

namespace roced::control {

// Moderates a CQ's events on every worker, for as long as this lasts. A CQ may have one at a time.
class CqModeration {
 public:
  CqModeration(const WorkerPool& workers, transport::CompletionQueue& cq, const ipc::ModerateCq& request)
      : workers_(workers), cq_(cq), lanes_(workers.size()) {
    const transport::Time period = std::chrono::microseconds(request.microseconds);
    workers_.on_each([&](WorkerState state) {
      const uint32_t worker = state.runtime.worker;
      cq.moderate(worker, &lanes_[worker].emplace(state.runtime.moderation_timers, request.count, period,
                                                  [&cq] { cq.send_event(); }));
    });
  }
  CqModeration(const CqModeration&) = delete;
  CqModeration& operator=(const CqModeration&) = delete;
  ~CqModeration() {
    workers_.on_each([&](WorkerState state) { cq_.moderate(state.runtime.worker, nullptr); });
  }

 private:
  const WorkerPool& workers_;
  transport::CompletionQueue& cq_;
  std::vector<std::optional<transport::Moderation>> lanes_;
};

}  // namespace roced::control
