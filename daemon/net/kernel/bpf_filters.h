// BPF programs that pick out an interface's UDP 4791 for chosen addresses, and leave all else to the kernel. Each is
// attached through a descriptor, so it goes when the process does, however that ends. Failures throw ipc::Error.
#pragma once

#include <vector>

#include "daemon/wire/packet.h"
#include "ipc/support/fd.h"

namespace roced::net {

class AddressMap {
 public:
  AddressMap();

  // They must be sorted.
  void set(const std::vector<wire::Gid>& addresses);
  const ipc::Fd& fd() const { return map_; }

 private:
  ipc::Fd map_;
  std::vector<wire::Gid> admitted_;
};

// Steers those frames to AF_XDP sockets.
class XdpFilter {
 public:
  explicit XdpFilter(uint32_t queues);

  // In the interface's driver if that can, and otherwise, if `or_generic`, in the kernel's slower common code.
  void attach(uint32_t ifindex, bool or_generic);
  void set_socket(uint32_t queue, int socket);

  AddressMap addresses;

 private:
  ipc::Fd sockets_, link_;
};

// Discards those frames once packet sockets have their copy, which spares them the way through IP and UDP. It needs
// Linux 6.6.
class DiscardingFilter {
 public:
  explicit DiscardingFilter(uint32_t ifindex);

  AddressMap addresses;

 private:
  ipc::Fd link_;
};

}  // namespace roced::net
