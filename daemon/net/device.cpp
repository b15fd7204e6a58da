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
  if (addresses.empty()) return;
  const size_t copies = gid_table == GidTable::kMlx5 ? 2 : 1, first = has_link_local_first() ? copies : 0;
  if (first != 0 && gids[0].empty())
    std::fill_n(gids.begin(), copies, is_link_local(addresses.back()) ? addresses.back() : addresses.front());
  const bool keeps_copy = gid_table == GidTable::kConnectx;
  for (const wire::Gid& address : addresses) {
    if (std::count(gids.begin() + (is_link_local(address) ? 0 : first), gids.end(), address) != 0) continue;
    for (size_t index = first == 0 && is_link_local(address) ? 1 : first; index < gids.size(); index += copies) {
      if (!gids[index].empty() || (keeps_copy && index == kConnectxIndex)) continue;
      std::fill_n(&gids[index], copies, address);
      break;
    }
  }
  if (keeps_copy && gids[kConnectxIndex].empty() && addresses.front().is_ipv4())
    gids[kConnectxIndex] = addresses.front();
}

std::optional<ibv_mtu> roce_mtu(uint32_t link_mtu) {
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256}) {
    if ((128U << mtu) + kPacketOverhead <= link_mtu) return mtu;
  }
  return std::nullopt;
}

}  // namespace roced::net
