#include "daemon/net/ip/ip_host.h"

#include <algorithm>

#include "daemon/net/queues/receive_filter.h"

namespace roced::net {
namespace {

struct Arp {
  static constexpr uint16_t kRequest = 1, kReply = 2;

  wire::Be16 hardware, protocol;
  uint8_t hardware_bytes, protocol_bytes;
  wire::Be16 operation;
  wire::Mac sender_mac;
  std::array<uint8_t, 4> sender;
  wire::Mac target_mac;
  std::array<uint8_t, 4> target;
};

// A solicitation or an advertisement (RFC 4861, 4.3 and 4.4). A listener report (RFC 2710) has the same shape.
struct Discovery {
  static constexpr uint8_t kReport = 131, kSolicitation = 135, kAdvertisement = 136;
  static constexpr uint8_t kSolicited = 0x40, kOverride = 0x20, kHopLimit = 255;

  uint8_t type, code;
  wire::Be16 checksum;
  std::array<uint8_t, 4> flags;
  wire::Gid target;
};

struct MacOption {
  static constexpr uint8_t kSource = 1, kTarget = 2;

  uint8_t type, eighths;
  wire::Mac mac;
};

constexpr wire::Mac kBroadcast{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};
constexpr wire::Gid kAllNodes{{0xFF, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr size_t kIcmpHeader = 8, kShortestFrame = 60;

template <class Header>
void put(IpHost::Bytes& bytes, const Header& header) {
  bytes.resize(bytes.size() + sizeof header);
  std::memcpy(&bytes[bytes.size() - sizeof header], &header, sizeof header);
}

// The Internet checksum (RFC 1071): 0 over bytes that hold a right one.
uint16_t checksum(std::span<const uint8_t> bytes, uint32_t sum = 0) {
  for (size_t i = 0; i < bytes.size(); i++) sum += i % 2 == 0 ? bytes[i] << 8 : bytes[i];
  while (sum > 0xFFFF) sum = (sum & 0xFFFF) + (sum >> 16);
  return ~sum;
}

uint16_t icmp_checksum(const wire::Gid& source, const wire::Gid& destination, std::span<const uint8_t> message) {
  if (source.is_ipv4()) return checksum(message);
  const uint32_t addresses = 2 * 0xFFFF - checksum(source.bytes) - checksum(destination.bytes);
  return checksum(message, addresses + message.size() + kProtocolIcmpv6);
}

}  // namespace

// Of a packet to or from `peer`.
struct IpHost::OuterHeaders {
  wire::Mac mac;
  wire::Gid peer, local;
  uint8_t hop_limit;
};

IpHost::IpHost(const wire::Mac& mac, std::vector<Prefix> addresses) : mac_(mac), addresses_(std::move(addresses)) {
  if (std::ranges::all_of(addresses_, &wire::Gid::is_ipv4, &Prefix::address)) return;
  if (std::ranges::any_of(addresses_, is_link_local, &Prefix::address)) return;
  wire::Gid link_local{{0xFE, 0x80}};
  std::ranges::copy(eui64(mac), link_local.bytes.begin() + 8);
  addresses_.push_back({link_local, 64});
}

bool IpHost::owns(const wire::Gid& address) const {
  return std::ranges::count(addresses_, address, &Prefix::address) != 0;
}

std::optional<wire::Gid> IpHost::source_for(const wire::Gid& destination) const {
  std::optional<wire::Gid> first;
  for (const Prefix& own : addresses_) {
    if (own.contains(destination)) return own.address;
    if (!first && own.address.is_ipv4() == destination.is_ipv4()) first = own.address;
  }
  return first;
}

wire::Gid IpHost::solicited_node(const wire::Gid& address) {
  return {{0xFF, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xFF, address.bytes[13], address.bytes[14], address.bytes[15]}};
}

IpHost::Reaction IpHost::receive(std::span<const uint8_t> frame) const {
  if (frame.size() < sizeof(wire::Ethernet)) return {};
  const auto& ethernet = wire::header_at<wire::Ethernet>(frame.data());
  const std::span<const uint8_t> packet = frame.subspan(sizeof ethernet);
  if (is_group(ethernet.source)) return {};
  if (ethernet.type == kEtherTypeArp) return receive_arp(packet);

  if (ethernet.type == wire::kEtherTypeIpv4 && packet.size() >= sizeof(wire::Ipv4)) {
    const auto& ip = wire::header_at<wire::Ipv4>(packet.data());
    if (ip.version_and_length != wire::Ipv4::kPlainHeader || ip.protocol != kProtocolIcmp || ipv4_sum(ip) != 0xFFFF ||
        (ip.fragment & wire::Ipv4::kFragmentBits) != 0 || ip.total_length < sizeof ip ||
        ip.total_length > packet.size()) {
      return {};
    }
    return receive_icmp(
        {ethernet.source, wire::Gid::from_ipv4(ip.source), wire::Gid::from_ipv4(ip.destination), ip.ttl},
        packet.first(ip.total_length).subspan(sizeof ip));
  }
  if (ethernet.type == wire::kEtherTypeIpv6 && packet.size() >= sizeof(wire::Ipv6)) {
    const auto& ip = wire::header_at<wire::Ipv6>(packet.data());
    const OuterHeaders from{ethernet.source, {ip.source}, {ip.destination}, ip.hop_limit};
    if (ip.version_class_label >> 28 != 6 || ip.next_header != kProtocolIcmpv6 ||
        ip.payload_length > packet.size() - sizeof ip || from.peer.is_ipv4() || from.local.is_ipv4()) {
      return {};
    }
    return receive_icmp(from, packet.subspan(sizeof ip, ip.payload_length));
  }
  return {};
}

IpHost::Reaction IpHost::receive_arp(std::span<const uint8_t> packet) const {
  if (packet.size() < sizeof(Arp)) return {};
  const auto& in = wire::header_at<Arp>(packet.data());
  if (in.hardware != 1 || in.protocol != wire::kEtherTypeIpv4 || in.hardware_bytes != 6 || in.protocol_bytes != 4 ||
      is_group(in.sender_mac)) {
    return {};
  }
  const wire::Gid sender = wire::Gid::from_ipv4(in.sender), target = wire::Gid::from_ipv4(in.target);
  const bool asked = in.operation == Arp::kRequest && owns(target);
  Reaction reaction;
  if (asked) reaction.reply = arp(Arp::kReply, target, in.sender_mac, sender);
  if (is_unicast(sender)) reaction.sighting = {sender, in.sender_mac, asked};
  return reaction;
}

IpHost::Reaction IpHost::receive_icmp(const OuterHeaders& from, std::span<const uint8_t> message) const {
  if (message.size() < kIcmpHeader || message[1] != 0 || icmp_checksum(from.peer, from.local, message) != 0) return {};
  const bool ipv4 = from.peer.is_ipv4();
  const uint8_t echo_request = ipv4 ? 8 : 128, echo_reply = ipv4 ? 0 : 129;
  if (message[0] != echo_request) return ipv4 ? Reaction{} : receive_discovery(from, message);
  if (!owns(from.local) || !is_unicast(from.peer)) return {};
  Bytes echo(message.begin(), message.end());
  echo[0] = echo_reply;
  return {wrap({from.mac, from.peer, from.local, 64}, std::move(echo)), {}};
}

// RFC 4861, 7.1 and 7.2.
IpHost::Reaction IpHost::receive_discovery(const OuterHeaders& from, std::span<const uint8_t> message) const {
  if (message.size() < sizeof(Discovery) || from.hop_limit != Discovery::kHopLimit) return {};
  const auto& in = wire::header_at<Discovery>(message.data());
  const bool asked = in.type == Discovery::kSolicitation;
  if ((!asked && in.type != Discovery::kAdvertisement) || !is_unicast(in.target) || in.target.is_ipv4()) return {};

  std::optional<wire::Mac> mac;
  for (std::span<const uint8_t> rest = message.subspan(sizeof in); !rest.empty(); rest = rest.subspan(8 * rest[1])) {
    if (rest.size() < sizeof(MacOption) || rest[1] == 0 || 8U * rest[1] > rest.size()) return {};
    const auto& option = wire::header_at<MacOption>(rest.data());
    if (option.type == (asked ? MacOption::kSource : MacOption::kTarget)) mac = option.mac;
  }
  if (!asked) return mac ? Reaction{{}, Sighting{in.target, *mac, false}} : Reaction{};
  if (!owns(in.target) || from.peer.is_multicast()) return {};
  if (from.peer.empty()) return {announcement(in.target), {}};  // somebody means to take our address
  const OuterHeaders back{mac.value_or(from.mac), from.peer, in.target, Discovery::kHopLimit};
  return {discovery(Discovery::kAdvertisement, Discovery::kSolicited | Discovery::kOverride, in.target, back),
          Sighting{from.peer, back.mac, true}};
}

IpHost::Bytes IpHost::solicitation(const wire::Gid& neighbour) const {
  const std::optional<wire::Gid> own = source_for(neighbour);
  if (!own) return {};
  if (neighbour.is_ipv4()) return arp(Arp::kRequest, *own, kBroadcast, neighbour);
  const wire::Gid group = solicited_node(neighbour);
  return discovery(Discovery::kSolicitation, 0, neighbour, {multicast_mac(group), group, *own, Discovery::kHopLimit});
}

IpHost::Bytes IpHost::announcement(const wire::Gid& own) const {
  if (own.is_ipv4()) return arp(Arp::kRequest, own, kBroadcast, own);
  return discovery(Discovery::kAdvertisement, Discovery::kOverride, own,
                   {multicast_mac(kAllNodes), kAllNodes, own, Discovery::kHopLimit});
}

// IGMPv2 (RFC 2236), or MLDv1, which must come from a link-local address.
IpHost::Bytes IpHost::membership_report(const wire::Gid& group) const {
  const std::optional<wire::Gid> own = source_for(group.is_ipv4() ? group : wire::Gid{{0xFE, 0x80}});
  if (!own) return {};
  Bytes message;
  if (group.is_ipv4()) {
    message = {0x16, 0, 0, 0};
    put(message, group.ipv4());
  } else {
    put(message, Discovery{Discovery::kReport, 0, 0, {}, group});
  }
  return wrap({multicast_mac(group), group, *own, 1}, std::move(message), true);
}

IpHost::Bytes IpHost::arp(uint16_t operation, const wire::Gid& own, const wire::Mac& to,
                          const wire::Gid& target) const {
  Bytes frame;
  put(frame, wire::Ethernet{to, mac_, kEtherTypeArp});
  put(frame,
      Arp{1, wire::kEtherTypeIpv4, 6, 4, operation, mac_, own.ipv4(), is_group(to) ? wire::Mac{} : to, target.ipv4()});
  frame.resize(kShortestFrame);
  return frame;
}

IpHost::Bytes IpHost::discovery(uint8_t type, uint8_t flags, const wire::Gid& target, const OuterHeaders& to) const {
  Bytes message;
  put(message, Discovery{type, 0, 0, {flags}, target});
  put(message, MacOption{type == Discovery::kSolicitation ? MacOption::kSource : MacOption::kTarget, 1, mac_});
  return wrap(to, std::move(message));
}

// Fills in the message's checksum and puts headers before it. A report carries the router alert option.
IpHost::Bytes IpHost::wrap(const OuterHeaders& to, Bytes message, bool report) const {
  auto& sum = wire::header_at<wire::Be16>(&message[2]);
  sum = 0;
  sum = icmp_checksum(to.local, to.peer, message);

  const bool ipv4 = to.peer.is_ipv4();
  const Bytes alert = !report ? Bytes{} : ipv4 ? Bytes{0x94, 4, 0, 0} : Bytes{kProtocolIcmpv6, 0, 5, 2, 0, 0, 1, 0};
  const auto length = static_cast<uint16_t>(alert.size() + message.size());
  Bytes frame;
  put(frame, wire::Ethernet{to.mac, mac_, ipv4 ? wire::kEtherTypeIpv4 : wire::kEtherTypeIpv6});
  if (ipv4) {
    put(frame, wire::Ipv4{static_cast<uint8_t>(wire::Ipv4::kPlainHeader + alert.size() / 4), 0,
                          static_cast<uint16_t>(sizeof(wire::Ipv4) + length), 0, wire::Ipv4::kDontFragment,
                          to.hop_limit, report ? kProtocolIgmp : kProtocolIcmp, 0, to.local.ipv4(), to.peer.ipv4()});
  } else {
    put(frame, wire::Ipv6{6U << 28, length, report ? uint8_t{0} : kProtocolIcmpv6, to.hop_limit, to.local.bytes,
                          to.peer.bytes});
  }
  frame.insert(frame.end(), alert.begin(), alert.end());
  if (ipv4) {
    const std::span<uint8_t> header = std::span(frame).subspan(sizeof(wire::Ethernet));
    wire::header_at<wire::Ipv4>(header.data()).checksum = checksum(header);
  }
  frame.insert(frame.end(), message.begin(), message.end());
  frame.resize(std::max(frame.size(), kShortestFrame));
  return frame;
}

}  // namespace roced::net
