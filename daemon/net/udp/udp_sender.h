#pragma once

#include <memory>
#include <vector>

#include "daemon/net/queues/driver_queue.h"
#include "daemon/net/udp/udp_socket.h"
#include "daemon/net/udp/uplinks.h"

namespace roced::net {

// Sends whole frames as UDP datagrams, for which the kernel writes the same headers again. A QP's frames of one size
// go down the kernel's stack as one datagram, which is cut up as late as possible (GSO).
class UdpSender {
 public:
  // On one interface, or with 0 on those that the routes give. `uplinks` is null unless it is 0.
  UdpSender(uint32_t ifindex, std::shared_ptr<const Uplinks> uplinks);

  // As in DriverQueue.
  uint32_t transmit(std::span<rte_mbuf*> frames);
  uint64_t errors() const { return errors_.read(); }

 private:
  struct Source {
    UdpSocket socket;
    uint16_t port;
  };
  // What the frames of one datagram have in common.
  struct Flow {
    wire::Gid source, destination;
    uint32_t qpn;
    uint8_t traffic_class, hop_limit;
    uint8_t socket = 0;

    bool operator==(const Flow&) const = default;
  };
  struct Datagram {
    const Source* source;
    SocketAddress destination;
    alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))> control;
  };

  static Source open_source(uint32_t ifindex);
  static Flow flow_of(std::span<const uint8_t> frame);
  // Fills in datagram `index` with as many of the first frames as can go together, and returns how many.
  uint32_t gather(std::span<rte_mbuf*> frames, iovec* parts, uint32_t index);
  void address(const Flow& flow, uint32_t ifindex, uint32_t index);
  // Returns how many frames are done with.
  uint32_t send(uint32_t datagrams);
  // Like sendmmsg, for datagrams that have one source.
  int send_run(uint32_t first, uint32_t count);
  bool send_first_segment(uint32_t index);

  uint32_t ifindex_;
  std::shared_ptr<const Uplinks> uplinks_;
  std::vector<Source> sources_;  // as source_ports.h orders them
  bool segmenting_ = false;
  std::array<mmsghdr, kBurst> messages_{};
  std::array<Datagram, kBurst> datagrams_{};
  std::array<iovec, kBurst> parts_{};
  SharedCounter errors_;
};

}  // namespace roced::net
