#include "daemon/net/queues/receive_filter.h"

#include <algorithm>

#include "daemon/net/address.h"

namespace roced::net {

ReceiveFilter::Verdict ReceiveFilter::judge(std::span<const uint8_t> frame, uint16_t tag) const {
  if (frame.size() < sizeof(wire::Ethernet) || (tag & kVlanIdBits) != vlan) return Verdict::kForeign;
  const auto& ethernet = wire::header_at<wire::Ethernet>(frame.data());
  if (is_group(ethernet.destination) ? ethernet.source == mac : ethernet.destination != mac) return Verdict::kForeign;
  if (ethernet.type == kEtherTypeArp) return Verdict::kForHost;

  const std::span<const uint8_t> packet = frame.subspan(sizeof(wire::Ethernet));
  const bool ipv4 = ethernet.type == wire::kEtherTypeIpv4;
  const size_t header = ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6);
  if ((!ipv4 && ethernet.type != wire::kEtherTypeIpv6) || packet.size() < header + sizeof(wire::Udp)) {
    return Verdict::kForeign;
  }
  const auto& v4 = wire::header_at<wire::Ipv4>(packet.data());
  const auto& v6 = wire::header_at<wire::Ipv6>(packet.data());
  const uint8_t protocol = ipv4 ? v4.protocol : v6.next_header;
  if (protocol == (ipv4 ? kProtocolIcmp : kProtocolIcmpv6)) return Verdict::kForHost;
  if (protocol != wire::kProtocolUdp ||
      wire::header_at<wire::Udp>(&packet[header]).destination_port != wire::kRocePort) {
    return Verdict::kForeign;
  }
  const wire::Gid destination = ipv4 ? wire::Gid::from_ipv4(v4.destination) : wire::Gid{v6.destination};
  // Most frames are for the first address, and equality is cheaper than order.
  const bool own =
      (!addresses.empty() && addresses.front() == destination) || std::ranges::binary_search(addresses, destination);
  return own ? Verdict::kRoce : Verdict::kForeign;
}

}  // namespace roced::net
