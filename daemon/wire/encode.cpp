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
  return 0xC000 | ((label & 0x3FFF) ^ (label >> 14));
}

Envelope::Envelope(const Route& route) : ipv4_(route.source.is_ipv4()) {
  uint8_t* at = bytes_.data();
  uint8_t* back = return_.data();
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
    sum_without_length_ = ipv4_sum(ip);
    append(at, ip);
    append(back, ip.destination);
    append(back, ip.source);
  } else {
    const uint32_t first_word = 6U << 28 | uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xFFFFF);
    append(at, Ipv6{first_word, 0, kProtocolUdp, route.hop_limit, route.source.bytes, route.destination.bytes});
    append(back, route.destination);
    append(back, route.source);
  }
  append(at, Udp{route.source_port, kRocePort, 0, 0});
}

}  // namespace roced::wire
