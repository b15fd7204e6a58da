#pragma once

#include <sodium/randombytes.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "daemon/wire/numbers.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::control {

// Hands out QP numbers, and with them owners: each new QP goes to the worker that has the fewest.
// Numbers are drawn at random, so that a stranger must guess them. A slot rests before it is used again, and comes back
// with other high bits, so that a late frame does not find the next QP.
class QpNumbers {
 public:
  // The first slots hold the special QPs, and the last would give the multicast number.
  static constexpr uint32_t kFirstSlot = 0x11, kCapacity = ipc::kQpSlots - 1 - kFirstSlot;

  explicit QpNumbers(uint32_t workers) : workers_(workers) {
    for (uint32_t slot = kFirstSlot; slot < kFirstSlot + kCapacity; slot++) owner(slot).unused.push_back(slot);
  }

  // At most kCapacity may be out at once.
  wire::Qpn take() {
    Share& share = *std::ranges::min_element(
        workers_, {}, [](const Share& candidate) { return candidate.unused.empty() ? UINT32_MAX : candidate.in_use; });
    ROCED_ASSERT(!share.unused.empty());
    std::swap(share.unused.front(), share.unused[randombytes_uniform(share.unused.size() / 2)]);
    const uint32_t step = 1 + randombytes_uniform(wire::kMask24 / ipc::kQpSlots);
    const uint32_t number = (share.unused.front() + step * ipc::kQpSlots) & wire::kMask24;
    share.unused.pop_front();
    share.in_use++;
    return wire::Qpn{number};
  }

  void give_back(wire::Qpn qpn) {
    Share& share = owner(value(qpn));
    ROCED_ASSERT(share.in_use != 0);
    share.unused.push_back(value(qpn));
    share.in_use--;
  }

  uint32_t owned_by(uint32_t worker) const { return workers_[worker].in_use; }

 private:
  struct Share {
    std::deque<uint32_t> unused;  // each slot's last number, roughly the longest unused first
    uint32_t in_use = 0;
  };

  Share& owner(uint32_t qpn) { return workers_[ipc::qp_owner(qpn, workers_.size())]; }

  std::vector<Share> workers_;
};

}  // namespace roced::control
