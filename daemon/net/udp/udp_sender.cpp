#include "daemon/net/udp/udp_sender.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/udp/icrc_patch.h"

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

UdpSender::UdpSender(uint32_t ifindex) : ifindex_(ifindex) {
  while (sources_.size() < kSourcePorts) {
    UdpSocket socket(ifindex);
    sock_filter discard{BPF_RET, 0, 0, 0};
    socket.set(SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &discard});
    socket.set(SOL_SOCKET, SO_SNDBUF, UdpSocket::kWantedBufferBytes);
    // With don't-fragment, a socket that is not connected gives each datagram the ID 0, and its segments count up.
    socket.set(IPPROTO_IP, IP_MTU_DISCOVER, int{IP_PMTUDISC_PROBE});
    socket.set(IPPROTO_IPV6, IPV6_MTU_DISCOVER, int{IPV6_PMTUDISC_PROBE});
    socket.set(IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    socket.set(IPPROTO_IP, IP_MULTICAST_LOOP, 0);
    socket.set(IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
    segmenting_ = try_option(socket.fd, IPPROTO_UDP, UDP_SEGMENT, 0);
    const uint16_t port = socket.bind_to(0);
    sources_.push_back({std::move(socket), port});
  }
}

UdpSender::Flow UdpSender::flow_of(std::span<const uint8_t> frame) {
  const uint8_t* at = &frame[sizeof(wire::Ethernet)];
  Flow flow{};
  if (wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4) {
    const auto& ip = wire::header_at<wire::Ipv4>(at);
    flow = {wire::Gid::from_ipv4(ip.source), wire::Gid::from_ipv4(ip.destination), 0, 0, ip.traffic_class, ip.ttl};
    at += sizeof ip;
  } else {
    const auto& ip = wire::header_at<wire::Ipv6>(at);
    flow = {{ip.source}, {ip.destination}, 0, 0, static_cast<uint8_t>(ip.version_class_label >> 20), ip.hop_limit};
    at += sizeof ip;
  }
  flow.port = wire::header_at<wire::Udp>(at).source_port;
  // A peer steers a datagram to a worker by its first segment, so two QPs must not share one.
  flow.qpn = wire::header_at<wire::Bth>(at + sizeof(wire::Udp)).congestion_and_qpn;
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
  address(flow, index);
  const bool ipv4 = wire::header_at<wire::Ethernet>(bytes_in(frames[0]).data()).type == wire::kEtherTypeIpv4;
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

void UdpSender::address(const Flow& flow, uint32_t index) {
  Datagram& datagram = datagrams_[index];
  // A frame that is offered again has its socket's port already, and must keep to that socket to keep its order.
  const auto stamped = std::ranges::find(sources_, flow.port, &Source::port);
  datagram.source = stamped != sources_.end() ? &*stamped : &sources_[(flow.port * 0x9E37U >> 8) % kSourcePorts];
  datagram.destination = {flow.destination, wire::kRocePort, ifindex_};
  msghdr& message = messages_[index].msg_hdr;
  message = {&datagram.destination.storage, sizeof datagram.destination.storage, {}, 0, datagram.control.data(), 0, 0};
  if (flow.destination.is_ipv4()) {
    const in_pktinfo from{static_cast<int>(ifindex_), std::bit_cast<in_addr>(flow.source.ipv4()), {}};
    add_control(message, IPPROTO_IP, IP_PKTINFO, from);
    add_control(message, IPPROTO_IP, IP_TOS, int{flow.traffic_class});
    add_control(message, IPPROTO_IP, IP_TTL, int{flow.hop_limit});
  } else {
    add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{std::bit_cast<in6_addr>(flow.source), ifindex_});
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
    const int sent = sendmmsg(source->socket.fd.get(), &messages_[first], end - first, 0);
    if (sent < 0) {
      if (errno == EAGAIN) break;
      const size_t segments = messages_[first].msg_hdr.msg_iovlen;
      // IPsec cannot segment, nor before Linux 6.11 can a device without checksum offload.
      if (errno == EIO && segments > 1) {
        segmenting_ = false;
        break;
      }
      errors_.add(segments);
    }
    for (end = first + std::max(sent, 1); first < end; first++) frames += messages_[first].msg_hdr.msg_iovlen;
  }
  return frames;
}

}  // namespace roced::net
