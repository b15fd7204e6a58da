#include "daemon/net/udp/udp_queues.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "daemon/net/udp/source_ports.h"
#include "daemon/net/udp/udp_receiver.h"
#include "daemon/net/udp/udp_sender.h"
#include "ipc/rings.h"

namespace roced::net {
namespace {

class UdpQueue : public DriverQueue {
 public:
  UdpQueue(UdpSocket listener, const UdpScope& scope, rte_mempool* pool)
      : receiver_(std::move(listener), scope.mac, pool), sender_(scope.ifindex, scope.uplinks) {
    wake_fds = {receiver_.fd()};
  }

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override { return receiver_.receive(frames); }
  uint32_t transmit(std::span<rte_mbuf*> frames) override { return sender_.transmit(frames); }
  bool holds_frames() const override { return receiver_.holds_frames(); }
  Duration prepare_to_sleep() override { return receiver_.holds_frames() ? Duration{} : kForever; }
  uint64_t missed() override { return receiver_.missed(); }
  uint64_t send_errors() override { return sender_.errors(); }

 private:
  UdpReceiver receiver_;
  UdpSender sender_;
};

UdpSocket open_listener(const UdpScope& scope, bool first) {
  UdpSocket socket(scope.ifindex);
  // The second is held to net.core.rmem_max.
  if (!try_option(socket.fd, SOL_SOCKET, SO_RCVBUFFORCE, UdpSocket::kWantedBufferBytes)) {
    socket.set(SOL_SOCKET, SO_RCVBUF, UdpSocket::kWantedBufferBytes);
  }
  try_option(socket.fd, IPPROTO_UDP, UDP_GRO, 1);
  for (const int name : {IP_RECVTOS, IP_RECVTTL}) socket.set(IPPROTO_IP, name, 1);
  for (const int name : {IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT}) socket.set(IPPROTO_IPV6, name, 1);
  // RoCE leaves the UDP checksum at zero, which IPv6 takes only on request.
  socket.has_ipv6 ? socket.set(IPPROTO_UDP, UDP_NO_CHECK6_RX, 1) : socket.set(IPPROTO_IP, IP_PKTINFO, 1);
  // Every socket that takes multicast gets a copy, and the workers pass one frame round.
  socket.set(IPPROTO_IP, IP_MULTICAST_ALL, first ? 1 : 0);
  socket.set(IPPROTO_IPV6, IPV6_MULTICAST_ALL, first ? 1 : 0);

  // The first offers to share the port only once it has it, so a second daemon is refused.
  if (!first) socket.set(SOL_SOCKET, SO_REUSEPORT, 1);
  return socket;
}

// Picks a worker's socket. Only datagrams with a UDP checksum can have been joined, and they go by their source port.
// The others, as NICs send them, go to the owner of their QP, or for management and multicast to the first worker. A
// datagram starts at the BTH here.
bool steer_datagrams(const ipc::Fd& socket, uint32_t workers) {
  constexpr auto kIp = static_cast<uint32_t>(SKF_NET_OFF);
  std::array<sock_filter, 20> code{{
      // X is the length of the IP header.
      {BPF_LDX | BPF_IMM, 0, 0, sizeof(wire::Ipv6)},
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, kIp},
      {BPF_JMP | BPF_JGE, 3, 0, 6 << 4},
      {BPF_ALU | BPF_AND, 0, 0, 0xF},
      {BPF_ALU | BPF_MUL, 0, 0, 4},
      {BPF_MISC | BPF_TAX, 0, 0, 0},

      {BPF_LD | BPF_H | BPF_IND, 0, 0, kIp + offsetof(wire::Udp, checksum)},
      {BPF_JMP | BPF_JEQ, 4, 0, 0},
      {BPF_LD | BPF_H | BPF_IND, 0, 0, kIp + offsetof(wire::Udp, source_port)},
      {BPF_ALU | BPF_MOD, 0, 0, kSourcePorts},
      {BPF_ALU | BPF_MOD, 0, 0, workers},
      {BPF_RET | BPF_A, 0, 0, 0},

      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(wire::Bth, congestion_and_qpn)},
      {BPF_ALU | BPF_AND, 0, 0, wire::kMask24},
      {BPF_JMP | BPF_JEQ, 4, 0, value(wire::kMulticastQpn)},
      {BPF_JMP | BPF_JEQ, 3, 0, value(wire::kManagementQpn)},
      {BPF_ALU | BPF_AND, 0, 0, ipc::kQpClasses - 1},
      {BPF_ALU | BPF_MOD, 0, 0, workers},
      {BPF_RET | BPF_A, 0, 0, 0},
      {BPF_RET, 0, 0, 0},
  }};
  return try_option(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, sock_fprog{code.size(), code.data()});
}

}  // namespace

std::vector<std::unique_ptr<DriverQueue>> UdpListeners::open_queues(const UdpScope& scope, uint32_t workers,
                                                                    rte_mempool* pool) {
  address_ = scope.address;
  bound_ = std::min<size_t>(sockets_.size(), workers);
  sockets_.resize(bound_);
  while (sockets_.size() < workers) sockets_.push_back(open_listener(scope, sockets_.empty()).fd);
  if (bound_ == 0) resume();
  std::vector<std::unique_ptr<DriverQueue>> queues;
  queues.reserve(workers);
  for (const ipc::Fd& socket : sockets_)
    queues.push_back(std::make_unique<UdpQueue>(UdpSocket(socket.duplicate()), scope, pool));
  return queues;
}

void UdpListeners::resume() {
  for (; bound_ < sockets_.size(); bound_++) {
    if (bound_ == 1) set_option(sockets_.front(), SOL_SOCKET, SO_REUSEPORT, 1);
    UdpSocket(sockets_[bound_].duplicate()).bind_to(wire::kRocePort, address_);
  }
  // A lone socket needs steering only while another daemon's share its port.
  if (!empty() && !steer_datagrams(sockets_.front(), sockets_.size()) && sockets_.size() > 1)
    ipc::throw_errno("steering datagrams");
}

}  // namespace roced::net
