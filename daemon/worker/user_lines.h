// The active QPs of one worker, in a line for each user on each link.
#pragma once

#include <algorithm>
#include <vector>

#include "daemon/worker/scheduled_qp.h"

namespace roced::worker {

using QpList =
    boost::intrusive::list<ScheduledQp, boost::intrusive::member_hook<ScheduledQp, ListHook, &ScheduledQp::listed>,
                           boost::intrusive::constant_time_size<false>>;

struct UserLine : boost::intrusive::list_base_hook<AutoUnlink> {
  QpList qps;
  uint16_t tenant = 0;
  uint32_t weight = 1;
  int64_t served = 0;  // in the link's own time
};

// The lines of one link that may have work. Where there are several, the one that has had least for its weight goes
// first.
class LinkLines {
 public:
  using Order = boost::intrusive::list<UserLine, boost::intrusive::constant_time_size<false>>;

  bool is_shared() const { return !order.empty() && &order.front() != &order.back(); }

  // An idle user saves up only so much. That is enough for one whose window empties now and then.
  void sort() {
    constexpr int64_t kMostSavedBytes = 1 << 20;
    for (auto next = order.begin(); next != order.end();) {
      UserLine& line = *next++;
      line.served = std::max(line.served, now_ - kMostSavedBytes * kUnit / line.weight);
      auto place = order.iterator_to(line);
      while (place != order.begin() && std::prev(place)->served > line.served) place--;
      if (&*place != &line) order.splice(place, order, order.iterator_to(line));
    }
  }

  // A frame also costs the worker time, whatever its size.
  void charge(UserLine& line, const transport::Traffic& sent) {
    constexpr int64_t kBytesForFrame = 256;
    if (sent.frames == 0) return;
    now_ = std::max(now_, line.served);
    line.served +=
        (static_cast<int64_t>(sent.bytes) + static_cast<int64_t>(sent.frames) * kBytesForFrame) * kUnit / line.weight;
  }

  Order order;

 private:
  static constexpr int64_t kUnit = 16;  // to a byte. The time then lasts for years at 100 Gb/s.

  int64_t now_ = 0;
};

class UserLines {
 public:
  explicit UserLines(size_t links) : links_(links) {}

  // Due before the tenant's first QP is added.
  void prepare(uint16_t tenant, uint32_t weight) {
    while (by_tenant_.size() <= tenant) by_tenant_.emplace_back(links_.size());
    for (UserLine& line : by_tenant_[tenant]) {
      line.tenant = tenant;
      line.weight = weight;
    }
  }
  // At the end of its line. It must be in no list.
  void add(ScheduledQp& qp) {
    UserLine& line = by_tenant_[qp.rate.limits.tenant][qp.link];
    line.qps.push_back(qp);
    if (!line.is_linked()) links_[qp.link].order.push_back(line);
  }

  LinkLines& of(uint32_t link) { return links_[link]; }
  bool has_qps() const {
    const auto has_any = [](const LinkLines& link) {
      return std::ranges::any_of(link.order, [](const UserLine& line) { return !line.qps.empty(); });
    };
    return std::ranges::any_of(links_, has_any);
  }

 private:
  std::vector<LinkLines> links_;
  std::vector<std::vector<UserLine>> by_tenant_;  // and then by link
};

}  // namespace roced::worker
