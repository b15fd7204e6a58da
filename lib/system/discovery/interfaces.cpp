// libfabric finds connected endpoints by binding an id to the address of each interface except the loopback one. So it,
// and no other caller, is shown an interface for each address of ours that it would miss.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <cstdio>
#include <cstdlib>

#include "ipc/device_tree.h"
#include "lib/system/discovery/hook.h"

namespace {

// In one block, which its ifa_data points to. No entry of libc's does that.
struct Interface : ifaddrs {
  std::array<char, IFNAMSIZ> name;
  sockaddr_storage address, mask;
};

bool in_libfabric(const void* code) {
  Dl_info place{};
  return dladdr(code, &place) != 0 && place.dli_fname != nullptr &&
         std::strstr(place.dli_fname, "libfabric") != nullptr;
}

bool parse_address(const char* text, sockaddr_storage& out) {
  const bool ipv6 = std::strchr(text, ':') != nullptr;
  out.ss_family = ipv6 ? AF_INET6 : AF_INET;
  return ipv6 ? inet_pton(AF_INET6, text, &reinterpret_cast<sockaddr_in6&>(out).sin6_addr) == 1
              : inet_pton(AF_INET, text, &reinterpret_cast<sockaddr_in&>(out).sin_addr) == 1;
}

Interface* read_interface(FILE* file) {
  auto* entry = static_cast<Interface*>(std::calloc(1, sizeof(Interface)));
  std::array<char, 64> text{};
  if (entry == nullptr || std::fscanf(file, "%15s %63s", entry->name.data(), text.data()) != 2 ||
      !parse_address(text.data(), entry->address)) {
    std::free(entry);
    return nullptr;
  }
  parse_address(entry->address.ss_family == AF_INET ? "255.255.255.255" : "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
                entry->mask);
  entry->ifa_name = entry->name.data();
  entry->ifa_flags = IFF_UP | IFF_RUNNING;
  entry->ifa_addr = reinterpret_cast<sockaddr*>(&entry->address);
  entry->ifa_netmask = reinterpret_cast<sockaddr*>(&entry->mask);
  entry->ifa_data = entry;
  return entry;
}

}  // namespace

ROCED_HOOK(int, getifaddrs, (ifaddrs * *list)) {
  const int result = ROCED_NEXT(getifaddrs)(list);
  roced::discovery::PathBuffer path;
  if (result != 0 || !in_libfabric(__builtin_return_address(0)) ||
      !roced::discovery::tree_path(roced::ipc::kUnlistedAddresses, path)) {
    return result;
  }
  FILE* file = std::fopen(path.data(), "re");
  if (file == nullptr) return 0;
  while (*list != nullptr) list = &(*list)->ifa_next;
  while ((*list = read_interface(file)) != nullptr) list = &(*list)->ifa_next;
  std::fclose(file);
  return 0;
}

ROCED_HOOK(void, freeifaddrs, (ifaddrs * list)) {
  for (ifaddrs** link = &list; *link != nullptr;) {
    ifaddrs* entry = *link;
    if (entry->ifa_data == entry) {
      *link = entry->ifa_next;
      std::free(entry);
    } else {
      link = &entry->ifa_next;
    }
  }
  ROCED_NEXT(freeifaddrs)(list);
}
