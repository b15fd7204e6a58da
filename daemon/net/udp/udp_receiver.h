#pragma once

#include "daemon/net/queues/driver_queue.h"
#include "daemon/net/udp/udp_socket.h"
#include "daemon/wire/encode.h"
#include "ipc/support/mapping.h"

namespace roced::net {

// Reads datagrams, which the kernel may have joined (GRO), and makes of each segment the frame that it came in. Only
// the sender's MAC address and the IPv6 flow label are lost.
class UdpReceiver {
 public:
  UdpReceiver(UdpSocket socket, const wire::Mac& mac, rte_mempool* pool);

  // As in DriverQueue.
  uint32_t receive(std::span<rte_mbuf*, kBurst> frames);
  uint64_t missed() const;
  bool holds_frames() const { return next_ != filled_ || !rest_.empty(); }
  int fd() const { return socket_.fd.get(); }

 private:
  struct Envelope {
    SocketAddress source;
    iovec part;
    alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))> control;
  };

  bool read_datagrams();
  void open_next_datagram();
  void rebuild(rte_mbuf* buffer, std::span<const uint8_t> segment) const;

  UdpSocket socket_;
  wire::Mac mac_;
  rte_mempool* pool_;
  ipc::Mapping memory_;
  std::array<mmsghdr, kBurst> messages_{};
  std::array<Envelope, kBurst> envelopes_{};
  uint32_t next_ = 0, filled_ = 0, wanted_ = kBurst;  // datagrams

  // Of the datagram that is being cut up.
  wire::OuterHeaders headers_;
  std::span<const uint8_t> rest_;
  size_t segment_bytes_ = 0;
};

}  // namespace roced::net
