#pragma once

#include <map>

#include "daemon/control/worker_pool.h"

namespace roced::control {

// The send requests that rules are holding. A worker starts a held request once its queue's header says that it has
// been released, so a release needs nothing of the QP's context, which may have gone.
class Holds {
 public:
  static constexpr size_t kMost = 65536;

  struct Place {
    auto operator<=>(const Place&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison

    wire::Qpn qpn;
    keys::QpId id;
  };
  struct Hold {
    uint32_t index, rule;
    transport::Time until;
  };

  explicit Holds(const WorkerPool& workers) : workers_(workers) {}

  // The QP's requests before `completed` are over. Returns false if too many are held.
  bool add(const Place& place, const Hold& hold, uint32_t completed);
  // Those of that rule, or of ipc::Rule::kAny. Returns how many there were.
  uint32_t release(uint32_t rule);
  void release_due(transport::Time now);
  uint32_t count(uint32_t rule) const;
  transport::Time next_deadline() const;

 private:
  uint32_t release_if(const std::function<bool(const Hold&)>& is_over);
  static WorkerPool::Command let_start(const Place& place, uint32_t end);

  const WorkerPool& workers_;
  std::map<Place, std::vector<Hold>> by_qp_;  // oldest first, and never empty
  size_t total_ = 0;
};

}  // namespace roced::control
