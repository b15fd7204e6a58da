#pragma once

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <optional>
#include <string>

#include "ipc/support/fd.h"

namespace roced::net {

// In Mb/s, if the interface knows it. Unlike sysfs, this follows the daemon's network namespace.
inline std::optional<uint32_t> kernel_link_speed(const std::string& interface) {
  const ipc::Fd any(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ethtool_cmd settings{};
  settings.cmd = ETHTOOL_GSET;
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&settings);
  const uint32_t mbps = ioctl(any.get(), SIOCETHTOOL, &request) == 0 ? ethtool_cmd_speed(&settings) : 0;
  return mbps != 0 && mbps != static_cast<uint32_t>(SPEED_UNKNOWN) ? std::optional(mbps) : std::nullopt;
}

}  // namespace roced::net
