#pragma once

#include <vector>

#include "daemon/wire/packet.h"
#include "ipc/fd.h"

namespace roced::net {

// An XDP program that steers UDP 4791 for chosen addresses to AF_XDP sockets, and passes all else to the kernel. It is
// attached through a descriptor, so it goes when the process does, however that ends. Failures throw ipc::Error.
class XdpFilter {
 public:
  XdpFilter(uint32_t queues, uint32_t most_addresses);

  // In the interface's driver if that can, and otherwise, if `or_generic`, in the kernel's slower common code.
  void attach(uint32_t ifindex, bool or_generic);
  void set_socket(uint32_t queue, int socket);
  // They must be sorted.
  void set_addresses(const std::vector<wire::Gid>& addresses);

 private:
  ipc::Fd sockets_, addresses_, link_;
  std::vector<wire::Gid> admitted_;
};

}  // namespace roced::net
