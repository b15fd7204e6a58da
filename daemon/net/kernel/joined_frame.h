#pragma once

#include <vector>

#include "daemon/net/queues/buffers.h"
#include "daemon/wire/layout.h"

namespace roced::net {

// A UDP frame of many segments, as a virtual link delivers it from a sender that uses GSO. This cuts it up as a NIC
// would have.
class JoinedFrame {
 public:
  // Where to put the next one.
  std::span<uint8_t> space() { return bytes_; }
  // `frame` lies in that space, and has been through the socket's filter.
  void open(std::span<const uint8_t> frame, size_t segment_bytes) {
    ipv4_ = wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4;
    const size_t headers =
        sizeof(wire::Ethernet) + (ipv4_ ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + sizeof(wire::Udp);
    if (frame.size() <= headers) return;
    headers_ = frame.first(headers);
    rest_ = frame.subspan(headers);
    segment_bytes_ = segment_bytes;
    index_ = 0;
  }

  bool empty() const { return rest_.empty(); }
  void cut_into(rte_mbuf* buffer) {
    const size_t bytes = std::min(segment_bytes_, rest_.size());
    fill(buffer, headers_);
    // What does not fit is cut off, as by `fill`.
    const size_t kept = std::min<size_t>(bytes, rte_pktmbuf_tailroom(buffer));
    memory::copy(reinterpret_cast<uint8_t*>(rte_pktmbuf_append(buffer, kept)), rest_.data(), kept);
    rest_ = rest_.subspan(bytes);

    uint8_t* frame = bytes_in(buffer).data();
    auto& udp = wire::header_at<wire::Udp>(frame + headers_.size() - sizeof(wire::Udp));
    udp.length = sizeof udp + bytes;
    udp.checksum = 0;
    if (!ipv4_) {
      wire::header_at<wire::Ipv6>(frame + sizeof(wire::Ethernet)).payload_length = udp.length;
      return;
    }
    auto& ip = wire::header_at<wire::Ipv4>(frame + sizeof(wire::Ethernet));
    ip.total_length = sizeof ip + udp.length;
    ip.id = ip.id + index_++;
    ip.checksum = 0;
    ip.checksum = ~wire::ipv4_sum(ip);
  }

 private:
  std::vector<uint8_t> bytes_ = std::vector<uint8_t>(65 << 10);
  std::span<const uint8_t> headers_, rest_;
  size_t segment_bytes_ = 0;
  uint16_t index_ = 0;
  bool ipv4_ = false;
};

}  // namespace roced::net
