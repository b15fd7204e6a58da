#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/wire/packet.h"
#include "ipc/bounds.h"
#include "ipc/link_rate.h"

namespace roced::net {

// Which addresses go where. Every entry is for RoCEv2.
enum class GidTable {
  kCompact,
  kConnectx,  // compact, with a copy of the first IPv4 address at kConnectxIndex
  kMlx5,      // each address twice, where that driver has RoCE v1 and v2, from the link-local one on
  kRxe,       // each address once, from the link-local one on
};

struct Device {
  // Where a ConnectX has RoCEv2 over its first IPv4 address.
  static constexpr uint32_t kConnectxIndex = 3;

  uint32_t number;
  std::string name;
  wire::Mac mac{};
  uint64_t guid = 0;  // in network order
  ibv_mtu mtu = IBV_MTU_4096;
  bool up = true;
  std::string netdev = {};  // the kernel interface that holds its addresses, if there is one
  uint32_t ifindex = 0;
  std::array<wire::Gid, ipc::kMaxGids> gids{};  // an address keeps its index while it lasts
  std::string driver = {};                      // what carries its frames now, such as "af_xdp"
  uint32_t mbps = ipc::kNominalMbps;
  GidTable gid_table = GidTable::kCompact;
  ibv_mtu largest_mtu = IBV_MTU_4096;
  std::vector<std::string> pci_devices = {};  // that a DPDK driver has taken for it

  std::optional<uint32_t> index_of(const wire::Gid& address) const;
  bool has_link_local_first() const { return gid_table == GidTable::kMlx5 || gid_table == GidTable::kRxe; }
  void set_mtu(std::optional<ibv_mtu> of_link) { mtu = std::min(of_link.value_or(IBV_MTU_256), largest_mtu); }
  // Makes the GID table hold these addresses, as far as it has room. New ones take the lowest free places: IPv4, then
  // IPv6, then link-local. Index 0 is what programs use unless told otherwise, so it is link-local only where the table
  // has that first; with no such address, it is then a copy of the next.
  void set_addresses(std::vector<wire::Gid> addresses);
};

// The most that a packet adds to its payload: IPv6, UDP, BTH, RETH, immediate data and the ICRC.
constexpr uint32_t kPacketOverhead = 84;
constexpr uint32_t kLargestUsefulMtu = wire::kMaxPayload + kPacketOverhead;

// The largest RoCE MTU that a link carries. Nothing if not even the smallest fits.
std::optional<ibv_mtu> roce_mtu(uint32_t link_mtu);

}  // namespace roced::net
