// Which of a link's frames are a device's own.
#pragma once

#include <span>
#include <vector>

#include "daemon/wire/packet.h"

namespace roced::net {

constexpr uint16_t kEtherTypeArp = 0x0806, kEtherTypeVlan = 0x8100, kVlanIdBits = 0x0FFF;
constexpr uint8_t kProtocolIcmp = 1, kProtocolIgmp = 2, kProtocolIcmpv6 = 58;

struct ReceiveFilter {
  enum class Verdict { kRoce, kForHost, kForeign };

  wire::Mac mac{};
  uint16_t vlan = 0;
  std::vector<wire::Gid> addresses;  // its own and its groups', sorted

  // `frame` has no tag; `tag` is the one that it had, or 0. ARP and ICMP are for the host.
  Verdict judge(std::span<const uint8_t> frame, uint16_t tag) const;
};

}  // namespace roced::net
