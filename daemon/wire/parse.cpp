#include "daemon/wire/parse.h"

#include <utility>

namespace roced::wire {
namespace {

// A ones' complement sum is a remainder modulo 0xFFFF, in either byte order.
bool has_right_checksum(const uint8_t* ipv4) {
  const auto word = [&](size_t number) -> uint64_t { return boost::endian::load_little_u32(ipv4 + 4 * number); };
  return (word(0) + word(1) + word(2) + word(3) + word(4)) % 0xFFFF == 0;
}

// `total` is the length that the IP header gives its packet.
template <class Ip>
Drop check_udp(std::span<const uint8_t> bytes, size_t total, Covered& packet) {
  constexpr size_t kBth = sizeof(Ip) + sizeof(Udp);
  if (total > bytes.size() || total < kBth) return Drop::kTruncated;
  const auto& udp = header_at<Udp>(bytes.data() + sizeof(Ip));
  if (udp.destination_port != kRocePort) return Drop::kNotRoce;
  if (total < kBth + sizeof(Bth) + kIcrcBytes) return Drop::kTruncated;
  if (udp.length != total - sizeof(Ip) || total % 4 != 0) return Drop::kBadLength;
  packet = {bytes.data(), static_cast<uint32_t>(total - kIcrcBytes), std::is_same_v<Ip, Ipv6>};
  return Drop::kNone;
}

Drop check_ipv4(std::span<const uint8_t> bytes, Covered& packet) {
  if (bytes.size() < sizeof(Ipv4)) return Drop::kTruncated;
  const auto& header = header_at<Ipv4>(bytes.data());
  if (header.protocol != kProtocolUdp) return Drop::kNotRoce;
  if (header.version_and_length != Ipv4::kPlainHeader || (header.fragment & Ipv4::kFragmentBits) != 0 ||
      !has_right_checksum(bytes.data())) {
    return Drop::kBadIpHeader;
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

template <class Header>
const Header& take(const uint8_t*& at) {
  return header_at<Header>(std::exchange(at, at + sizeof(Header)));
}

void parse_extensions(const uint8_t* at, OpcodeInfo opcode, Packet& packet) {
  if (opcode.has(Trait(kXrcEth | kFeth))) [[unlikely]] {
    if (opcode.has(kXrcEth)) packet.srq = take<Be32>(at) & kMask24;
    if (opcode.has(kFeth)) packet.flush = take<Be32>(at);
  }
  if (opcode.has(kReth)) {
    const auto& reth = take<Reth>(at);
    packet.address = reth.address;
    packet.rkey = reth.rkey;
    packet.dma_length = reth.length;
  }
  if (!opcode.has(Trait(kDeth | kAtomicEth | kAeth | kImmediate | kIeth))) return;
  if (opcode.has(kDeth)) {
    packet.qkey = take<Be32>(at);
    packet.source = Qpn{take<Be32>(at) & kMask24};
  }
  if (opcode.has(kAtomicEth)) {
    const auto& atomic = take<AtomicEth>(at);
    packet.address = atomic.address;
    packet.rkey = atomic.rkey;
    packet.operand = atomic.swap_or_add;
    packet.compare = atomic.compare;
  }
  if (opcode.has(kAeth)) {
    const uint32_t aeth = take<Be32>(at);
    packet.syndrome = static_cast<Syndrome>(aeth >> 24);
    packet.msn = aeth & kMask24;
  }
  if (opcode.has(kAtomicAckEth)) packet.operand = take<Be64>(at);
  if (opcode.has(kImmediate)) std::memcpy(&packet.immediate, at, sizeof packet.immediate);
  if (opcode.has(kIeth)) packet.rkey = take<Be32>(at);
}

}  // namespace

Drop check_outer_headers(std::span<const uint8_t> frame, Covered& packet) {
  if (frame.size() < sizeof(Ethernet)) return Drop::kTruncated;
  const uint16_t type = header_at<Ethernet>(frame.data()).type;
  const std::span<const uint8_t> bytes = frame.subspan(sizeof(Ethernet));
  if (type == kEtherTypeIpv4) return check_ipv4(bytes, packet);
  return type == kEtherTypeIpv6 ? check_ipv6(bytes, packet) : Drop::kNotRoce;
}

Drop decode(const Covered& covered, Packet& packet) {
  const uint8_t *ip = covered.ip, *end = ip + covered.length, *at = bth_in(covered);
  if (covered.ipv6) {
    packet.traffic_class = header_at<Ipv6>(ip).version_class_label >> 20;
    packet.addresses = {ip + offsetof(Ipv6, source), 32};
  } else {
    packet.traffic_class = header_at<Ipv4>(ip).traffic_class;
    packet.addresses = {ip + offsetof(Ipv4, source), 8};
  }

  const auto& bth = take<Bth>(at);
  const uint8_t flags = bth.flags;
  if ((flags & Bth::kVersionBits) != 0) return Drop::kBadVersion;
  const OpcodeInfo opcode = info(static_cast<Opcode>(bth.opcode));
  const uint32_t sequence = bth.ack_request_and_psn;
  packet.opcode = static_cast<Opcode>(bth.opcode);
  packet.solicited = (flags & Bth::kSolicited) != 0;
  packet.pkey = bth.pkey;
  packet.destination = Qpn{bth.congestion_and_qpn & kMask24};
  packet.ack_request = (sequence & Bth::kAckRequest) != 0;
  packet.reading = sequence >> Bth::kReadingShift & kReadingBits;
  packet.psn = Psn(sequence);

  const ptrdiff_t payload = end - at - opcode.extension_bytes - (flags >> Bth::kPadShift & 3);
  if (payload < 0) return Drop::kTruncated;
  packet.payload = {at + opcode.extension_bytes, static_cast<size_t>(payload)};
  parse_extensions(at, opcode, packet);
  return Drop::kNone;
}

Drop parse(std::span<const uint8_t> frame, Packet& packet) {
  Covered covered{};
  if (const Drop drop = check_outer_headers(frame, covered); drop != Drop::kNone) return drop;
  return icrc.one(covered) == icrc_in(covered) ? decode(covered, packet) : Drop::kBadIcrc;
}

}  // namespace roced::wire
