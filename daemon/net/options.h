#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "daemon/net/address.h"
#include "daemon/net/device.h"

namespace roced::net {

enum class PortKind { kInterface, kRouted, kDpdk, kSharedLink };
enum class SocketKind { kAuto, kXdp, kPacket, kUdp };

struct PortOptions {
  PortKind kind;
  std::string name;  // the interface, the routed address, the DPDK device arguments, or the path of the link's socket

  SocketKind driver = SocketKind::kAuto;  // only for an interface

  // Only for the kinds that have no kernel to ask, but for the MTU of a routed port.
  std::vector<Prefix> addresses = {};
  std::vector<wire::Gid> gateways = {};
  uint16_t vlan = 0;
  uint32_t mtu = 0;  // of the link, or 0 for the default

  uint16_t queues = 0;  // the most that a DPDK device is given each way, or 0 for one a worker

  // As the user wrote it, such as "--interface eth0".
  std::string flag() const;
  uint32_t link_mtu() const;
};

// Which ports the daemon has. With nothing set, the pair.
struct Options {
  bool takes_over = false;  // another daemon has the ports, until they are carried
  std::vector<PortOptions> ports;
  std::vector<std::string> eal;                 // extra words for DPDK
  std::vector<std::string> names = {"roced0"};  // see device_names
  GidTable gid_table = GidTable::kCompact;
  ibv_mtu largest_mtu = IBV_MTU_4096;
  std::chrono::nanoseconds port_timeout = std::chrono::seconds(60);  // for each to open or close, or 0 for no limit
};

// Applies one flag, named without its dashes. "interface", "routed", "dpdk" and "shared-link" add a port; "driver",
// "address", "gateway", "vlan", "mtu" and "queues" describe the last one added. Both throw std::invalid_argument.
void apply_flag(Options& options, const std::string& flag, const std::string& value);
void validate(const Options& options);
void check_device_names(const std::vector<std::string>& names);

// Those that are given, and then more by counting on from the number that ends the last.
std::vector<std::string> device_names(const Options& options, size_t count);

}  // namespace roced::net
