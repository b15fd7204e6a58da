#pragma once

#include <sodium/randombytes.h>

#include <deque>
#include <vector>

#include "daemon/state/image.h"
#include "daemon/wire/numbers.h"
#include "ipc/bounds.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::control {

// Hands out QP numbers, each of which names a worker.
// Numbers are drawn at random, so that a stranger must guess them. A slot rests before it is used again, and comes back
// with other high bits, so that a late frame does not find the next QP.
class QpNumbers {
 public:
  // The first slots hold the special QPs, and the last would give the multicast number.
  static constexpr uint32_t kFirstSlot = 0x11, kCapacity = ipc::kQpSlots - 1 - kFirstSlot;

  static_assert(ipc::kMaxWorkers <= ipc::kQpClasses);

  explicit QpNumbers(uint32_t workers) : unused_(workers) {
    for (uint32_t slot = kFirstSlot; slot < kFirstSlot + kCapacity; slot++) give_back(wire::Qpn{slot});
  }

  bool has_number_for(uint32_t worker) const { return !unused_[worker].empty(); }
  // If that worker has none left, the number is of another.
  wire::Qpn take(uint32_t worker) {
    std::deque<uint32_t>& unused =
        has_number_for(worker) ? unused_[worker] : *std::ranges::max_element(unused_, {}, &std::deque<uint32_t>::size);
    ROCED_ASSERT(!unused.empty());
    std::swap(unused.front(), unused[randombytes_uniform(unused.size() / 2)]);
    const uint32_t step = 1 + randombytes_uniform(wire::kMask24 / ipc::kQpSlots);
    const uint32_t number = (unused.front() + step * ipc::kQpSlots) & wire::kMask24;
    unused.pop_front();
    return wire::Qpn{number};
  }
  void give_back(wire::Qpn qpn) { unused_[ipc::qp_owner(value(qpn), unused_.size())].push_back(value(qpn)); }

  void carry(state::Image& image) {
    std::vector<uint32_t> all;
    for (const std::deque<uint32_t>& unused : unused_) all.insert(all.end(), unused.begin(), unused.end());
    image.carry(all);
    if (!image.is_loading()) return;
    std::ranges::fill(unused_, std::deque<uint32_t>{});
    for (const uint32_t number : all) give_back(wire::Qpn{number});
  }

 private:
  std::vector<std::deque<uint32_t>> unused_;  // by worker: each slot's last number, roughly the longest unused first
};

}  // namespace roced::control
