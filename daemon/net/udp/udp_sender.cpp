#include "daemon/net/udp/udp_sender.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/udp/icrc_patch.h"
#include "daemon/net/udp/source_ports.h"

namespace roced::net {
namespace {

// A datagram of 64 KiB with its headers would be over a device's usual limit, and be cut up at once.
constexpr size_t kLongestDatagram = 65000;

template <class Value>
void add_control(msghdr& message, int level, int type, const Value& value) {
  auto* header = reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(message.msg_control) + message.msg_controllen);
  header->cmsg_len = CMSG_LEN(sizeof value);
  header->cmsg_level = level;
  header->cmsg_type = type;
  std::memcpy(CMSG_DATA(header), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

}  // namespace

// The kernel chooses ports at random, so this takes about 50 tries. If it has none with some remainder, any other
// serves, and the peer hands those frames on.
UdpSender::UdpSender(uint32_t ifindex, std::shared_ptr<const Uplinks> uplinks)
    : ifindex_(ifindex), uplinks_(std::move(uplinks)) {
  constexpr int kMostTries = 500;
  std::array<std::optional<Source>, kSourcePorts> found;
  for (int tries = 0; tries < kMostTries && !std::ranges::all_of(found, &std::optional<Source>::has_value); tries++) {
    Source source = open_source(ifindex);
    found[source.port % kSourcePorts] = std::move(source);
  }
  for (std::optional<Source>& source : found) sources_.push_back(source ? std::move(*source) : open_source(ifindex));
  segmenting_ = try_option(sources_[0].socket.fd, IPPROTO_UDP, UDP_SEGMENT, 0);
}

UdpSender::Source UdpSender::open_source(uint32_t ifindex) {
  UdpSocket socket(ifindex);
  sock_filter discard{BPF_RET, 0, 0, 0};
  socket.set(SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &discard});
  socket.set(SOL_SOCKET, SO_SNDBUF, UdpSocket::kWantedBufferBytes);
  // Without these, a send succeeds even when the queueing discipline drops it. They also queue a report of each ICMP
  // error. Nothing reads those, so they get the least room.
  socket.set(IPPROTO_IP, IP_RECVERR, 1);
  socket.set(IPPROTO_IPV6, IPV6_RECVERR, 1);
  socket.set(SOL_SOCKET, SO_RCVBUF, 0);
  // With don't-fragment, a socket that is not connected gives each datagram the ID 0, and its segments count up.
  socket.set(IPPROTO_IP, IP_MTU_DISCOVER, int{IP_PMTUDISC_PROBE});
  socket.set(IPPROTO_IPV6, IPV6_MTU_DISCOVER, int{IPV6_PMTUDISC_PROBE});
  socket.set(IPPROTO_IPV6, IPV6_DONTFRAG, 1);
  socket.set(IPPROTO_IP, IP_MULTICAST_LOOP, 0);
  socket.set(IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
  const uint16_t port = socket.bind_to(0);
  return {std::move(socket), port};
}

UdpSender::Flow UdpSender::flow_of(std::span<const uint8_t> frame) {
  const uint8_t* at = &frame[sizeof(wire::Ethernet)];
  Flow flow{};
  if (wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4) {
    const auto& ip = wire::header_at<wire::Ipv4>(at);
    flow = {wire::Gid::from_ipv4(ip.source), wire::Gid::from_ipv4(ip.destination), 0, ip.traffic_class, ip.ttl};
    at += sizeof ip;
  } else {
    const auto& ip = wire::header_at<wire::Ipv6>(at);
    flow = {{ip.source}, {ip.destination}, 0, static_cast<uint8_t>(ip.version_class_label >> 20), ip.hop_limit};
    at += sizeof ip;
  }
  flow.qpn = wire::header_at<wire::Bth>(at + sizeof(wire::Udp)).congestion_and_qpn & wire::kMask24;
  const uint16_t port = wire::header_at<wire::Udp>(at).source_port;
  flow.socket = (port < wire::kLeastFirstPort ? port : flow.qpn) % kSourcePorts;
  return flow;
}

uint32_t UdpSender::transmit(std::span<rte_mbuf*> frames) {
  frames = frames.first(std::min<size_t>(frames.size(), kBurst));
  uint32_t datagrams = 0;
  for (uint32_t first = 0; first < frames.size();) first += gather(frames.subspan(first), &parts_[first], datagrams++);
  const uint32_t done = send(datagrams);
  rte_pktmbuf_free_bulk(frames.data(), done);
  return done;
}

uint32_t UdpSender::gather(std::span<rte_mbuf*> frames, iovec* parts, uint32_t index) {
  const Flow flow = flow_of(bytes_in(frames[0]));
  const auto& ethernet = wire::header_at<wire::Ethernet>(bytes_in(frames[0]).data());
  address(flow, uplinks_ ? uplinks_->choose(ethernet.destination, flow.socket) : ifindex_, index);
  const bool ipv4 = ethernet.type == wire::kEtherTypeIpv4;
  const size_t headers = sizeof(wire::Ethernet) + (ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + sizeof(wire::Udp);
  const uint16_t length = frames[0]->data_len, segment = length - headers;
  const size_t most = segmenting_ ? std::min(frames.size(), kLongestDatagram / segment) : 1;

  // Only the last segment may be shorter than the first.
  uint32_t count = 1;
  while (count < most && frames[count - 1]->data_len == length && frames[count]->data_len <= length &&
         flow_of(bytes_in(frames[count])) == flow) {
    count++;
  }
  for (uint32_t i = 0; i < count; i++) {
    const std::span<uint8_t> frame = bytes_in(frames[i]);
    restamp(frame, datagrams_[index].source->port, i);
    parts[i] = {&frame[headers], frame.size() - headers};
  }
  msghdr& message = messages_[index].msg_hdr;
  message.msg_iov = parts;
  message.msg_iovlen = count;
  if (count > 1) add_control(message, IPPROTO_UDP, UDP_SEGMENT, segment);
  return count;
}

void UdpSender::address(const Flow& flow, uint32_t ifindex, uint32_t index) {
  Datagram& datagram = datagrams_[index];
  datagram.source = &sources_[flow.socket];
  datagram.destination = {flow.destination, wire::kRocePort, ifindex};
  msghdr& message = messages_[index].msg_hdr;
  message = {&datagram.destination.storage, sizeof datagram.destination.storage, {}, 0, datagram.control.data(), 0, 0};
  if (flow.destination.is_ipv4()) {
    const in_pktinfo from{static_cast<int>(ifindex), std::bit_cast<in_addr>(flow.source.ipv4()), {}};
    add_control(message, IPPROTO_IP, IP_PKTINFO, from);
    add_control(message, IPPROTO_IP, IP_TOS, int{flow.traffic_class});
    add_control(message, IPPROTO_IP, IP_TTL, int{flow.hop_limit});
  } else {
    add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{std::bit_cast<in6_addr>(flow.source), ifindex});
    add_control(message, IPPROTO_IPV6, IPV6_TCLASS, int{flow.traffic_class});
    add_control(message, IPPROTO_IPV6, IPV6_HOPLIMIT, int{flow.hop_limit});
  }
}

uint32_t UdpSender::send(uint32_t datagrams) {
  uint32_t frames = 0;
  for (uint32_t first = 0; first < datagrams;) {
    const Source* source = datagrams_[first].source;
    uint32_t end = first + 1;
    while (end < datagrams && datagrams_[end].source == source) end++;
    const int sent = send_run(first, end - first);
    if (sent < 0) {
      const size_t segments = messages_[first].msg_hdr.msg_iovlen;
      // IPsec cannot segment, nor before Linux 6.11 can a device without checksum offload. gVisor accepts the socket
      // option, and then refuses the datagram. These errors have other causes too, which a lone frame would share.
      if (segments > 1 && (errno == EIO || errno == EINVAL) && send_first_segment(first)) {
        segmenting_ = false;
        return frames + 1;
      }
      if (errno == EAGAIN) break;
      errors_.add(segments);
    }
    for (end = first + std::max(sent, 1); first < end; first++) frames += messages_[first].msg_hdr.msg_iovlen;
  }
  return frames;
}

// An ICMP error about an earlier datagram, which may have been for another peer, fails the socket's next send. So only
// an error that ICMP cannot cause, or one that stays, is the datagram's own.
int UdpSender::send_run(uint32_t first, uint32_t count) {
  for (int tries = 3;;) {
    const int sent = sendmmsg(datagrams_[first].source->socket.fd.get(), &messages_[first], count, 0);
    if (sent >= 0 || errno == EAGAIN || errno == ENOBUFS || errno == EPERM || --tries == 0) return sent;
  }
}

bool UdpSender::send_first_segment(uint32_t index) {
  msghdr& message = messages_[index].msg_hdr;
  const size_t segments = std::exchange(message.msg_iovlen, 1);
  message.msg_controllen -= CMSG_SPACE(sizeof(uint16_t));  // UDP_SEGMENT was added last
  const bool sent = send_run(index, 1) == 1;
  message.msg_iovlen = segments;
  return sent;
}

}  // namespace roced::net
