// Which interfaces the frames of a routed port may leave by.
//
// Unless told otherwise, Linux chooses among the paths of a route by the addresses alone, so two hosts would use only
// one. The sender therefore names an interface itself. A socket has no use for a frame's destination MAC address, so
// that carries the set to choose from, as bits that stand for entries of this table.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <boost/endian/conversion.hpp>
#include <span>

#include "daemon/wire/packet.h"

namespace roced::net {

class Uplinks {
 public:
  // For the control thread. Interfaces that the table has no room for are left out.
  wire::Mac name(std::span<const uint32_t> interfaces) {
    uint64_t set = 0;
    for (const uint32_t ifindex : interfaces) {
      auto* entry = std::ranges::find_if(table_, [&](const auto& held) { return held == ifindex || held == 0; });
      if (entry == table_.end()) continue;
      *entry = ifindex;
      set |= 1ULL << (entry - table_.begin());
    }
    wire::Mac mac{kMark};
    boost::endian::store_little_u40(&mac[1], set);
    return mac;
  }
  // For the control thread, when every path is about to be named again.
  void clear_if_full() {
    if (table_.back() != 0) std::ranges::fill(table_, 0);
  }

  // For any thread. 0 leaves the choice to the kernel.
  uint32_t choose(const wire::Mac& mac, uint32_t flow) const {
    uint64_t set = mac[0] == kMark ? boost::endian::load_little_u40(&mac[1]) : 0;
    if (set == 0) return 0;
    for (flow %= std::popcount(set); flow != 0; flow--) set &= set - 1;
    return table_[std::countr_zero(set)].load(std::memory_order_relaxed);
  }

 private:
  static constexpr uint8_t kMark = 0x02;

  std::array<std::atomic<uint32_t>, 40> table_{};
};

}  // namespace roced::net
