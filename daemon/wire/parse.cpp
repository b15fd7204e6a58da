#include "daemon/wire/parse.h"

namespace roced::wire {
namespace {

// A ones' complement sum is a remainder modulo 0xFFFF, in either byte order.
bool has_right_checksum(const uint8_t* ipv4) {
  using namespace boost::endian;
  uint64_t sum = load_little_u64(ipv4);
  const bool carry = __builtin_add_overflow(sum, load_little_u64(ipv4 + 8), &sum);
  const bool again = __builtin_add_overflow(sum, uint64_t{load_little_u32(ipv4 + 16)} + (carry ? 1 : 0), &sum);
  return (sum + (again ? 1 : 0)) % 0xFFFF == 0;
}

// `total` is the length that the IP header gives its packet.
template <class Ip>
Drop check_udp(std::span<const uint8_t> bytes, size_t total, Covered& packet) {
  constexpr size_t kBth = sizeof(Ip) + sizeof(Udp);
  if (total > bytes.size()) [[unlikely]]
    return Drop::kTruncated;
  const auto is_roce = [&] { return header_at<Udp>(bytes.data() + sizeof(Ip)).destination_port == kRocePort; };
  if (total < kBth + sizeof(Bth) + kIcrcBytes) [[unlikely]]
    return total < kBth || is_roce() ? Drop::kTruncated : Drop::kNotRoce;
  const uint32_t port_and_length = header_at<Be32>(bytes.data() + sizeof(Ip) + offsetof(Udp, destination_port));
  if (port_and_length != (uint32_t{kRocePort} << 16) + total - sizeof(Ip) || total % 4 != 0) [[unlikely]]
    return is_roce() ? Drop::kBadLength : Drop::kNotRoce;
  packet = {bytes.data(), static_cast<uint32_t>(total - kIcrcBytes), std::is_same_v<Ip, Ipv6>};
  return Drop::kNone;
}

Drop check_ipv4(std::span<const uint8_t> bytes, Covered& packet) {
  const auto& header = header_at<Ipv4>(bytes.data());
  // The fragment's place, the TTL and the protocol, as one word.
  const uint32_t word = boost::endian::load_little_u32(bytes.data() + offsetof(Ipv4, fragment));
  constexpr uint32_t kJudged = 0xFF000000 | boost::endian::endian_reverse(Ipv4::kFragmentBits);
  if (header.version_and_length != Ipv4::kPlainHeader || (word & kJudged) != uint32_t{kProtocolUdp} << 24 ||
      !has_right_checksum(bytes.data())) [[unlikely]] {
    return header.protocol == kProtocolUdp ? Drop::kBadIpHeader : Drop::kNotRoce;
  }
  return check_udp<Ipv4>(bytes, header.total_length, packet);
}

Drop check_ipv6(std::span<const uint8_t> bytes, Covered& packet) {
  if (bytes.size() < sizeof(Ipv6)) return Drop::kTruncated;
  const auto& header = header_at<Ipv6>(bytes.data());
  if (header.next_header != kProtocolUdp) return Drop::kNotRoce;
  if (header.version_class_label >> 28 != 6) return Drop::kBadIpHeader;
  return check_udp<Ipv6>(bytes, sizeof(Ipv6) + header.payload_length, packet);
}

}  // namespace

Drop check_outer_headers(std::span<const uint8_t> frame, Covered& packet) {
  if (frame.size() < sizeof(Ethernet) + sizeof(Ipv4)) [[unlikely]]
    return Drop::kTruncated;
  const uint16_t type = header_at<Ethernet>(frame.data()).type;
  const std::span<const uint8_t> bytes = frame.subspan(sizeof(Ethernet));
  if (type == kEtherTypeIpv4) [[likely]]
    return check_ipv4(bytes, packet);
  return type == kEtherTypeIpv6 ? check_ipv6(bytes, packet) : Drop::kNotRoce;
}

Drop parse(std::span<const uint8_t> frame, Packet& packet) {
  Covered covered{};
  if (const Drop drop = check_outer_headers(frame, covered); drop != Drop::kNone) return drop;
  return icrc.one(covered) == icrc_in(covered) ? check_transport_headers(packet = Packet(covered)) : Drop::kBadIcrc;
}

}  // namespace roced::wire
