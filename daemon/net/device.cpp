#include "daemon/net/device.h"

#include <algorithm>

#include "daemon/net/address.h"

namespace roced::net {

std::optional<uint32_t> Device::index_of(const wire::Gid& address) const {
  const auto* found = std::ranges::find(gids, address);
  if (found == gids.end() || address.empty()) return std::nullopt;
  return found - gids.begin();
}

void Device::set_addresses(std::vector<wire::Gid> addresses) {
  for (wire::Gid& gid : gids) {
    if (std::ranges::count(addresses, gid) == 0) gid = {};
  }
  std::ranges::stable_sort(addresses, {}, [](const wire::Gid& a) {
    return a.is_ipv4() ? 0 : is_link_local(a) ? 2 : 1;
  });
  for (const wire::Gid& address : addresses) {
    if (index_of(address)) continue;
    for (size_t index = is_link_local(address) ? 1 : 0; index < gids.size(); index++) {
      if (!gids[index].empty() || (connectx_gids && index == kConnectxIndex)) continue;
      gids[index] = address;
      break;
    }
  }
  if (connectx_gids && gids[kConnectxIndex].empty() && !addresses.empty() && addresses.front().is_ipv4()) {
    gids[kConnectxIndex] = addresses.front();
  }
}

std::optional<ibv_mtu> roce_mtu(uint32_t link_mtu) {
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256}) {
    if ((128U << mtu) + kPacketOverhead <= link_mtu) return mtu;
  }
  return std::nullopt;
}

}  // namespace roced::net
