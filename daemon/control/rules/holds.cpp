#include "daemon/control/rules/holds.h"

#include "ipc/rules.h"

namespace roced::control {

// Its QP's requests before `end` may then start.
WorkerPool::Command Holds::let_start(const Place& place, uint32_t end) {
  return [place, end](WorkerState state) {
    worker::ScheduledQp* qp = state.scheduler.qps().in_slot_of(value(place.qpn));
    if (qp == nullptr || qp->actor.qp != place.id) return;
    qp->sends().header().released.store(end, std::memory_order_relaxed);
    state.scheduler.activate(*qp);
  };
}

bool Holds::add(const Place& place, const Hold& hold, uint32_t completed) {
  if (total_ == kMost) return false;
  std::vector<Hold>& holds = by_qp_[place];
  total_ -= std::erase_if(holds, [&](const Hold& old) { return static_cast<int32_t>(old.index - completed) < 0; });
  holds.push_back(hold);
  total_++;
  workers_.call(workers_.owner_of(place.qpn), let_start(place, holds.front().index));
  return true;
}

uint32_t Holds::release_if(const std::function<bool(const Hold&)>& is_over) {
  // Far enough for all that are in the queue. A later hold moves it back before its request is posted.
  constexpr uint32_t kBeyondQueue = 2 * ipc::kMaxQueueDepth;
  const size_t before = total_;
  for (auto at = by_qp_.begin(); at != by_qp_.end();) {
    auto& [place, holds] = *at;
    const uint32_t newest = holds.back().index;
    const size_t released = std::erase_if(holds, is_over);
    total_ -= released;
    if (released != 0)
      workers_.post(workers_.owner_of(place.qpn),
                    let_start(place, holds.empty() ? newest + kBeyondQueue : holds.front().index));
    at = holds.empty() ? by_qp_.erase(at) : std::next(at);
  }
  return before - total_;
}

uint32_t Holds::release(uint32_t rule) {
  return release_if([&](const Hold& hold) { return rule == ipc::Rule::kAny || hold.rule == rule; });
}

void Holds::release_due(transport::Time now) {
  release_if([&](const Hold& hold) { return hold.until <= now; });
}

uint32_t Holds::count(uint32_t rule) const {
  uint32_t found = 0;
  for (const auto& [place, holds] : by_qp_) found += std::ranges::count(holds, rule, &Hold::rule);
  return found;
}

transport::Time Holds::next_deadline() const {
  transport::Time deadline = transport::kNever;
  for (const auto& [place, holds] : by_qp_)
    deadline = std::min(deadline, std::ranges::min(holds, {}, &Hold::until).until);
  return deadline;
}

}  // namespace roced::control
