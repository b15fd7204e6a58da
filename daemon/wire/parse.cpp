#include "daemon/wire/parse.h"

#include <utility>

#include "daemon/wire/icrc.h"

namespace roced::wire {
namespace {

struct IpPacket {
  size_t header_bytes, total_bytes;
};

Drop parse_ipv4(std::span<const uint8_t> bytes, IpPacket& ip, Packet& packet) {
  if (bytes.size() < sizeof(Ipv4)) return Drop::kTruncated;
  const auto& header = header_at<Ipv4>(bytes.data());
  if (header.protocol != kProtocolUdp) return Drop::kNotRoce;
  if (header.version_and_length != Ipv4::kPlainHeader || (header.fragment & Ipv4::kFragmentBits) != 0 ||
      ipv4_sum(header) != 0xFFFF) {
    return Drop::kBadIpHeader;
  }
  packet.traffic_class = header.traffic_class;
  ip = {sizeof(Ipv4), header.total_length};
  packet.addresses = bytes.subspan(offsetof(Ipv4, source), 8);
  return Drop::kNone;
}

Drop parse_ipv6(std::span<const uint8_t> bytes, IpPacket& ip, Packet& packet) {
  if (bytes.size() < sizeof(Ipv6)) return Drop::kTruncated;
  const auto& header = header_at<Ipv6>(bytes.data());
  if (header.next_header != kProtocolUdp) return Drop::kNotRoce;
  if (header.version_class_label >> 28 != 6) return Drop::kBadIpHeader;
  packet.traffic_class = header.version_class_label >> 20;
  ip = {sizeof(Ipv6), sizeof(Ipv6) + header.payload_length};
  packet.addresses = bytes.subspan(offsetof(Ipv6, source), 32);
  return Drop::kNone;
}

template <class Header>
const Header& take(const uint8_t*& at) {
  return header_at<Header>(std::exchange(at, at + sizeof(Header)));
}

void parse_extensions(const uint8_t* at, OpcodeInfo opcode, Packet& packet) {
  if (opcode.has(kXrcEth)) packet.srq = take<Be32>(at) & kMask24;
  if (opcode.has(kFeth)) packet.flush = take<Be32>(at);
  if (opcode.has(kReth)) {
    const auto& reth = take<Reth>(at);
    packet.address = reth.address;
    packet.rkey = reth.rkey;
    packet.dma_length = reth.length;
  }
  if (opcode.extension_bytes == (opcode.has(kReth) ? sizeof(Reth) : 0)) return;  // as for most packets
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

void parse_sequence(const Bth& bth, Packet& packet) {
  const uint32_t word = bth.ack_request_and_psn;
  packet.ack_request = (word & Bth::kAckRequest) != 0;
  packet.psn = Psn(word);
}

// `bytes` runs from the BTH through the pad.
Drop parse_transport(std::span<const uint8_t> bytes, Packet& packet) {
  const auto& bth = header_at<Bth>(bytes.data());
  if ((bth.flags & Bth::kVersionBits) != 0) return Drop::kBadVersion;
  packet.opcode = static_cast<Opcode>(bth.opcode);
  packet.solicited = (bth.flags & Bth::kSolicited) != 0;
  packet.pkey = bth.pkey;
  packet.destination = Qpn{bth.congestion_and_qpn & kMask24};
  parse_sequence(bth, packet);

  const OpcodeInfo opcode = info(packet.opcode);
  const size_t headers = sizeof(Bth) + opcode.extension_bytes;
  const size_t pad = (bth.flags >> Bth::kPadShift) & 3U;
  if (bytes.size() < headers + pad) return Drop::kTruncated;
  parse_extensions(bytes.data() + sizeof(Bth), opcode, packet);
  packet.payload = bytes.subspan(headers, bytes.size() - headers - pad);
  return Drop::kNone;
}

}  // namespace

Drop parse(std::span<const uint8_t> frame, Packet& packet) {
  if (frame.size() < sizeof(Ethernet)) return Drop::kTruncated;
  const uint16_t type = header_at<Ethernet>(frame.data()).type;
  if (type != kEtherTypeIpv4 && type != kEtherTypeIpv6) return Drop::kNotRoce;
  const bool ipv4 = type == kEtherTypeIpv4;
  const std::span<const uint8_t> bytes = frame.subspan(sizeof(Ethernet));
  IpPacket ip{};
  if (const Drop drop = ipv4 ? parse_ipv4(bytes, ip, packet) : parse_ipv6(bytes, ip, packet); drop != Drop::kNone) {
    return drop;
  }

  const size_t bth = ip.header_bytes + sizeof(Udp);
  if (ip.total_bytes > bytes.size() || ip.total_bytes < bth) return Drop::kTruncated;
  const auto& udp = header_at<Udp>(bytes.data() + ip.header_bytes);
  if (udp.destination_port != kRocePort) return Drop::kNotRoce;
  if (ip.total_bytes < bth + sizeof(Bth) + kIcrcBytes) return Drop::kTruncated;
  if (udp.length != ip.total_bytes - ip.header_bytes || ip.total_bytes % 4 != 0) return Drop::kBadLength;

  const size_t covered = ip.total_bytes - kIcrcBytes;
  const uint32_t icrc = ipv4 ? icrc_ipv4(bytes.data(), covered) : icrc_ipv6(bytes.data(), covered);
  if (icrc != boost::endian::load_little_u32(bytes.data() + covered)) return Drop::kBadIcrc;
  return parse_transport(bytes.subspan(bth, covered - bth), packet);
}

}  // namespace roced::wire
