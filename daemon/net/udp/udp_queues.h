// Frames through ordinary UDP sockets, which need no privilege.
#pragma once

#include <memory>
#include <vector>

#include "daemon/net/queues/driver_queue.h"
#include "daemon/net/udp/uplinks.h"
#include "daemon/state/image.h"

namespace roced::net {

// What the sockets serve: an interface, or else one address over whatever routes the kernel has.
struct UdpScope {
  wire::Mac mac;
  uint32_t ifindex = 0;
  wire::Gid address = {};
  std::shared_ptr<const Uplinks> uplinks = nullptr;
};

// The sockets that hold UDP port 4791 in a scope: one for each worker, which gets the frames of its own QPs. They go
// from one daemon to the next with the frames that wait in them. Failures throw ipc::Error.
class UdpListeners {
 public:
  // A driver for each worker, which must go before `close`. If sockets were carried, `resume` is then due.
  std::vector<std::unique_ptr<DriverQueue>> open_queues(const UdpScope& scope, uint32_t workers, rte_mempool* pool);
  bool empty() const { return sockets_.empty(); }
  void close() { sockets_.clear(); }

  void carry(state::Image& image) { image.carry(sockets_); }
  // Has the kernel share the frames among these sockets, and no others.
  void resume();

 private:
  std::vector<ipc::Fd> sockets_;
  size_t bound_ = 0;  // the first so many
  wire::Gid address_;
};

}  // namespace roced::net
