#include "daemon/net/udp/udp_receiver.h"

#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/udp/icrc_patch.h"

namespace roced::net {
namespace {

// The extra lines keep short datagrams out of each other's cache sets.
constexpr size_t kDatagramStride = (64 << 10) + 192;

template <class Value>
Value control_value(cmsghdr* header) {
  Value value;
  std::memcpy(&value, CMSG_DATA(header), sizeof value);
  return value;
}

}  // namespace

UdpReceiver::UdpReceiver(UdpSocket socket, const wire::Mac& mac, rte_mempool* pool)
    : socket_(std::move(socket)), mac_(mac), pool_(pool), memory_(ipc::Mapping::anonymous(kBurst * kDatagramStride)) {
  for (uint32_t i = 0; i < kBurst; i++) {
    Envelope& envelope = envelopes_[i];
    envelope.part = {memory_.data() + i * kDatagramStride, kDatagramStride};
    messages_[i].msg_hdr = {&envelope.source.storage,
                            sizeof envelope.source.storage,
                            &envelope.part,
                            1,
                            envelope.control.data(),
                            envelope.control.size(),
                            0};
  }
}

uint32_t UdpReceiver::receive(std::span<rte_mbuf*, kBurst> frames) {
  if (!holds_frames() && !read_datagrams()) return 0;
  uint32_t count = 0;
  for (; count < kBurst && holds_frames(); count++) {
    frames[count] = rte_pktmbuf_alloc(pool_);
    if (frames[count] == nullptr) break;
    if (rest_.empty()) open_next_datagram();
    const size_t bytes = std::min(segment_bytes_, rest_.size());
    rebuild(frames[count], rest_.first(bytes));
    rest_ = rest_.subspan(bytes);
  }
  return count;
}

bool UdpReceiver::read_datagrams() {
  const int count = recvmmsg(fd(), messages_.data(), wanted_, 0, nullptr);
  if (count <= 0) return false;
  next_ = 0;
  filled_ = count;
  // Large datagrams are read a few at a time, so that they are still in the cache when they are cut up.
  constexpr size_t kBytesAtOnce = 128 << 10;
  size_t bytes = 1;
  for (const mmsghdr& message : std::span(messages_).first(filled_)) bytes += message.msg_len;
  wanted_ = std::clamp<size_t>(std::min<size_t>(kBytesAtOnce * filled_ / bytes, 2 * wanted_), 2, kBurst);
  return true;
}

void UdpReceiver::open_next_datagram() {
  const Envelope& envelope = envelopes_[next_];
  msghdr& message = messages_[next_].msg_hdr;
  rest_ = {static_cast<const uint8_t*>(envelope.part.iov_base), messages_[next_++].msg_len};
  segment_bytes_ = rest_.size();
  wire::Route route{
      .destination_mac = mac_, .source = envelope.source.address(), .source_port = envelope.source.port()};
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    const auto is = [&](int level, int type) { return header->cmsg_level == level && header->cmsg_type == type; };
    if (is(IPPROTO_UDP, UDP_GRO)) {
      segment_bytes_ = control_value<int>(header);
    } else if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
      route.destination = control_value<wire::Gid>(header);
    } else if (is(IPPROTO_IP, IP_PKTINFO)) {
      const in_addr destination = control_value<in_pktinfo>(header).ipi_addr;
      route.destination = wire::Gid::from_ipv4(std::bit_cast<std::array<uint8_t, 4>>(destination));
    } else if (is(IPPROTO_IP, IP_TOS)) {
      route.traffic_class = control_value<uint8_t>(header);
    } else if (is(IPPROTO_IPV6, IPV6_TCLASS)) {
      route.traffic_class = control_value<int>(header);
    } else if (is(IPPROTO_IP, IP_TTL) || is(IPPROTO_IPV6, IPV6_HOPLIMIT)) {
      route.hop_limit = control_value<int>(header);
    }
  }
  if (route.destination.is_multicast()) route.destination_mac = multicast_mac(route.destination);
  headers_ = wire::OuterHeaders(route);
  message.msg_namelen = sizeof envelope.source.storage;
  message.msg_controllen = envelope.control.size();
}

// A frame that cannot be made right is passed on as it is, for the parser to count under its fault.
void UdpReceiver::rebuild(rte_mbuf* buffer, std::span<const uint8_t> segment) const {
  // The payload of a packet from the middle of a message then starts a cache line.
  buffer->data_off -= sizeof(wire::Ethernet) + sizeof(wire::Ipv4) + sizeof(wire::Udp) + sizeof(wire::Bth);
  uint8_t* start = rte_pktmbuf_mtod(buffer, uint8_t*);
  uint8_t* bth = start + headers_.write(start, segment.size());
  const size_t headers = bth - start, whole = headers + segment.size();
  const std::span frame(start, std::min(whole, wire::kMaxFrame));
  buffer->pkt_len = buffer->data_len = frame.size();
  if (wire::header_at<wire::Ethernet>(start).type != wire::kEtherTypeIpv4 || frame.size() != whole ||
      segment.size() % 4 != 0 || segment.size() < sizeof(wire::Bth) + wire::kIcrcBytes) {
    return memory::copy(bth, segment.data(), frame.size() - headers);
  }

  const std::span payload = segment.first(segment.size() - wire::kIcrcBytes).subspan(sizeof(wire::Bth));
  const wire::Draft draft{bth + sizeof(wire::Bth), static_cast<uint32_t>(whole)};
  std::memcpy(bth, segment.data(), sizeof(wire::Bth));
  if (payload.size() < wire::kLeastCopiedPayload ||
      !wire::fill_and_seal(wire::covered_in(start, whole), draft.payload, payload)) {
    memory::copy(draft.payload, payload.data(), payload.size());
    wire::seal(start, whole);
  }
  uint8_t* icrc = frame.last(wire::kIcrcBytes).data();
  const uint32_t computed = boost::endian::load_little_u32(icrc);
  std::memcpy(icrc, segment.last(wire::kIcrcBytes).data(), wire::kIcrcBytes);
  restore_id(frame, computed);
}

uint64_t UdpReceiver::missed() const {
  return read_option<std::array<uint32_t, SK_MEMINFO_VARS>>(socket_.fd, SOL_SOCKET, SO_MEMINFO)[SK_MEMINFO_DROPS];
}

}  // namespace roced::net
