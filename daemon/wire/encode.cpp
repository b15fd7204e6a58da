#include "daemon/wire/encode.h"

namespace roced::wire {

uint16_t source_port_for(uint32_t flow_label, Qpn one, Qpn other) {
  uint64_t label = flow_label;
  if (label == 0) {
    label = uint64_t{value(one)} * value(other);
    label ^= label >> 20;
    label ^= label >> 40;
  }
  label &= 0xFFFFF;
  return kLeastFirstPort | ((label & 0x3FFF) ^ (label >> 14));
}

namespace {

void change_traffic_class(uint8_t* frame, uint8_t clear, uint8_t set) {
  uint8_t* at = frame + sizeof(Ethernet);
  if (header_at<Ethernet>(frame).type != kEtherTypeIpv4) {
    Be32& word = header_at<Ipv6>(at).version_class_label;
    word = (word & ~(uint32_t{clear} << 20)) | uint32_t{set} << 20;
    return;
  }
  auto& ip = header_at<Ipv4>(at);
  ip.traffic_class = (ip.traffic_class & ~clear) | set;
  ip.checksum = 0;
  ip.checksum = ~ipv4_sum(ip);
}

}  // namespace

uint8_t take_vlan_priority(uint8_t* frame) {
  const uint16_t type = header_at<Ethernet>(frame).type;
  uint8_t* ip = frame + sizeof(Ethernet);
  const bool ipv4 = type == kEtherTypeIpv4;
  if (!ipv4 && type != kEtherTypeIpv6) return 0;
  if ((ipv4 ? header_at<Ipv4>(ip).protocol : header_at<Ipv6>(ip).next_header) != kProtocolUdp) return 0;
  auto& udp = header_at<Udp>(ip + (ipv4 ? sizeof(Ipv4) : sizeof(Ipv6)));
  const uint16_t priority = udp.checksum;
  udp.checksum = 0;
  return priority & 7;  // an injected fault may have set other bits
}

void mark_congestion(uint8_t* frame) { change_traffic_class(frame, 0, kEcnCongested); }

uint32_t write_cnp(uint8_t* frame, const OuterHeaders& outer_headers, Qpn destination) {
  constexpr uint32_t kReservedBytes = 16;
  constexpr uint8_t kDscp = 48;  // switches are set up to put it ahead of data
  const Draft draft =
      write_headers(frame, outer_headers, {.opcode = Opcode::kCnp, .destination = destination}, kReservedBytes);
  auto& bth = header_at<Bth>(draft.payload - sizeof(Bth));
  bth.flags = 0;  // the specification fixes these for a CNP, MigReq too
  bth.congestion_and_qpn |= Bth::kBecn;
  std::memset(draft.payload, 0, kReservedBytes);
  change_traffic_class(frame, 0xFF, kDscp << 2 | kEcnCapable);
  take_vlan_priority(frame);  // so that its own traffic class decides
  return draft.frame_bytes;
}

OuterHeaders::OuterHeaders(const Route& route) : ipv4_(route.source.is_ipv4()) {
  uint8_t* at = bytes_.data();
  append(at, Ethernet{route.destination_mac, route.source_mac, ipv4_ ? kEtherTypeIpv4 : kEtherTypeIpv6});
  if (ipv4_) {
    const Ipv4 ip{.version_and_length = Ipv4::kPlainHeader,
                  .traffic_class = route.traffic_class,
                  .total_length = 0,
                  .id = route.ipv4_id,
                  .fragment = Ipv4::kDontFragment,
                  .ttl = route.hop_limit,
                  .protocol = kProtocolUdp,
                  .checksum = 0,
                  .source = route.source.ipv4(),
                  .destination = route.destination.ipv4()};
    sum_without_length_ = boost::endian::endian_reverse(ipv4_sum(ip));
    append(at, ip);
  } else {
    const uint32_t first_word = 6U << 28 | uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xFFFFF);
    append(at, Ipv6{first_word, 0, kProtocolUdp, route.hop_limit, route.source.bytes, route.destination.bytes});
  }
  append(at, Udp{route.source_port, kRocePort, 0, route.vlan_priority});
}

}  // namespace roced::wire
