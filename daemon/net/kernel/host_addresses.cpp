#include "daemon/net/kernel/host_addresses.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <bit>

#include "daemon/net/address.h"

namespace roced::net {

std::vector<wire::Gid> host_addresses() {
  std::vector<wire::Gid> addresses;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (entry->ifa_addr->sa_family == AF_INET) {
      const auto ipv4 =
          std::bit_cast<std::array<uint8_t, 4>>(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr);
      if (ipv4[0] != IN_LOOPBACKNET) addresses.push_back(wire::Gid::from_ipv4(ipv4));
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      const in6_addr& ipv6 = reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
      if (!IN6_IS_ADDR_LOOPBACK(&ipv6) && !IN6_IS_ADDR_LINKLOCAL(&ipv6))
        addresses.push_back(std::bit_cast<wire::Gid>(ipv6));
    }
  }
  freeifaddrs(list);
  return addresses;
}

}  // namespace roced::net
