#pragma once

#include <map>
#include <span>
#include <vector>

#include "daemon/worker/scheduled_qp.h"

namespace roced::worker {

// Finds one worker's QPs, by number or by multicast group.
class QpTable {
 public:
  void add(ScheduledQp& qp) {
    ROCED_ASSERT(in_slot_of(value(qp.number)) == nullptr);
    slots_[ipc::qp_slot(value(qp.number))] = &qp;
  }
  // It must have left its groups.
  void remove(const ScheduledQp& qp) {
    ROCED_ASSERT(has(qp) && std::ranges::none_of(members_, [&](const auto& member) { return member.second == &qp; }));
    slots_[ipc::qp_slot(value(qp.number))] = nullptr;
  }
  bool has(const ScheduledQp& qp) const { return in_slot_of(value(qp.number)) == &qp; }
  // Null, or a QP whose number has the same low bits.
  ScheduledQp* in_slot_of(uint32_t number) const { return slots_[ipc::qp_slot(number)]; }
  std::span<ScheduledQp* const> slots() const { return slots_; }

  void join(ScheduledQp& qp, const wire::Gid& group) { members_.emplace(group, &qp); }
  void leave(const ScheduledQp& qp, const wire::Gid& group) {
    const auto [first, last] = members_.equal_range(group);
    members_.erase(std::find_if(first, last, [&](const auto& member) { return member.second == &qp; }));
  }
  template <class Visit>
  void for_each_member(const wire::Gid& group, Visit visit) const {
    for (auto [member, last] = members_.equal_range(group); member != last; ++member) visit(*member->second);
  }

 private:
  std::vector<ScheduledQp*> slots_ = std::vector<ScheduledQp*>(ipc::kQpSlots);
  std::multimap<wire::Gid, ScheduledQp*> members_;
};

}  // namespace roced::worker
