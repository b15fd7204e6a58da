// Building a frame takes three steps: write_headers, the caller's payload, seal.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "daemon/wire/icrc.h"
#include "daemon/wire/packet.h"

namespace roced::wire {

constexpr uint8_t kUsualHopLimit = 64;

struct Route {
  Mac source_mac{}, destination_mac{};
  Gid source{}, destination{};
  uint16_t source_port = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = kUsualHopLimit;
  uint32_t flow_label = 0;  // IPv6 only
  uint16_t ipv4_id = 0;
  // Only for a port that adds VLAN tags itself, or else 0. It rides to that port in the UDP checksum, which RoCEv2
  // leaves zero and the ICRC does not cover, so that frames have one layout everywhere before it.
  uint8_t vlan_priority = 0;

  bool operator==(const Route&) const = default;
};

// The UDP source port of a connection: the same from either end, and spread for ECMP.
uint16_t source_port_for(uint32_t flow_label, Qpn one, Qpn other);

// That is always at least this. A QP that has left a dead path has a port below it.
constexpr uint16_t kLeastFirstPort = 0xC000;

// The Ethernet, IP and UDP headers of one route, prepared once.
class OuterHeaders {
 public:
  OuterHeaders() = default;
  explicit OuterHeaders(const Route& route);

  // In a frame that `write` has begun.
  void set_source_port(uint8_t* frame, uint16_t port) const { header_at<Udp>(frame + udp_offset()).source_port = port; }
  void request_ack(uint8_t* frame) const {
    header_at<Bth>(frame + udp_offset() + sizeof(Udp)).ack_request_and_psn |= Bth::kAckRequest;
  }

  uint16_t source_port() const { return header_at<Udp>(&bytes_[udp_offset()]).source_port; }
  void set_source_port(uint16_t port) { set_source_port(bytes_.data(), port); }
  // ECMP may hash the next port to another path. The ports come round after 16,384 steps, and their low bits after 16.
  void take_next_source_port() { set_source_port(0x8000 | ((source_port() * 4021U + 7349) & 0x3FFF)); }

  // It does not read the source port, which the QP's worker may be changing.
  bool has_route_of(const OuterHeaders& other) const {
    const size_t port = udp_offset(), after = port + sizeof(uint16_t);
    return ipv4_ == other.ipv4_ && std::memcmp(bytes_.data(), other.bytes_.data(), port) == 0 &&
           std::memcmp(&bytes_[after], &other.bytes_[after], bytes_.size() - after) == 0;
  }
  bool has_addresses_of(const OuterHeaders& other) const { return std::ranges::equal(addresses(), other.addresses()); }
  bool operator==(const OuterHeaders&) const = default;

  // Whether a packet travelled this route the other way.
  bool is_return_path(const Packet& packet) const {
    if (packet.is_ipv4() != ipv4_) return false;
    const uint8_t *own = addresses().data(), *other = packet.addresses().data();
    if (ipv4_) return std::rotl(boost::endian::load_little_u64(own), 32) == boost::endian::load_little_u64(other);
    return std::memcmp(own, other + 16, 16) == 0 && std::memcmp(own + 16, other, 16) == 0;
  }

  // Writes the headers for `transport_bytes` from the BTH through the ICRC, and returns how long they are.
  [[gnu::always_inline]] uint32_t write(uint8_t* frame, uint32_t transport_bytes) const {
    using boost::endian::endian_reverse, boost::endian::store_little_u16;
    std::memcpy(frame, bytes_.data(), bytes_.size());
    const uint16_t udp_bytes = sizeof(Udp) + transport_bytes;
    uint8_t* ip = frame + sizeof(Ethernet);
    if (ipv4_) [[likely]] {
      // A ones' complement sum can be taken in either byte order.
      const uint32_t total = endian_reverse(static_cast<uint16_t>(sizeof(Ipv4) + udp_bytes)),
                     sum = sum_without_length_ + total;
      store_little_u16(ip + offsetof(Ipv4, total_length), total);
      store_little_u16(ip + offsetof(Ipv4, checksum), ~(sum + (sum >> 16)));
      header_at<Udp>(ip + sizeof(Ipv4)).length = udp_bytes;
      return sizeof(Ethernet) + sizeof(Ipv4) + sizeof(Udp);
    }
    header_at<Ipv6>(ip).payload_length = header_at<Udp>(ip + sizeof(Ipv6)).length = udp_bytes;
    return sizeof(Ethernet) + sizeof(Ipv6) + sizeof(Udp);
  }

 private:
  size_t udp_offset() const { return sizeof(Ethernet) + (ipv4_ ? sizeof(Ipv4) : sizeof(Ipv6)); }
  std::span<const uint8_t> addresses() const {
    return std::span(bytes_).subspan(sizeof(Ethernet) + (ipv4_ ? offsetof(Ipv4, source) : offsetof(Ipv6, source)),
                                     ipv4_ ? 8 : 32);
  }

  std::array<uint8_t, 64> bytes_{};
  uint16_t sum_without_length_ = 0;  // with its bytes swapped
  bool ipv4_ = true;
};

struct Draft {
  uint8_t* payload;
  uint32_t frame_bytes;
};

template <class Header>
void append(uint8_t*& at, Header header) {
  std::memcpy(std::exchange(at, at + sizeof header), &header, sizeof header);
}

// The first half of write_headers: what follows from the opcode and the length alone.
[[gnu::always_inline]] inline Draft begin_headers(uint8_t* frame, const OuterHeaders& outer_headers, Opcode opcode,
                                                  uint32_t payload_bytes) {
  const uint32_t inner_bytes = sizeof(Bth) + info(opcode).extension_bytes;
  const uint32_t transport_bytes = (inner_bytes + payload_bytes + kIcrcBytes + 3) & ~3U;
  const uint32_t outer_bytes = outer_headers.write(frame, transport_bytes);
  return {frame + outer_bytes + inner_bytes, outer_bytes + transport_bytes};
}

// The second half. Fields that are read only now need not be kept in registers during the first.
[[gnu::always_inline]] inline void finish_headers(const Draft& draft, const Headers& headers, uint32_t payload_bytes) {
  const OpcodeInfo opcode = info(headers.opcode);
  const uint32_t pad = pad_for(payload_bytes);
  uint8_t* at = draft.payload - opcode.extension_bytes - sizeof(Bth);
  auto& bth = header_at<Bth>(std::exchange(at, at + sizeof(Bth)));
  const uint32_t flags = Bth::kMigrated | (headers.solicited ? Bth::kSolicited : 0) | pad << Bth::kPadShift;
  // One store for the first three fields.
  boost::endian::store_little_u32(&bth.opcode, static_cast<uint8_t>(for_service(headers.prefix, headers.opcode)) |
                                                   flags << 8 |
                                                   uint32_t{boost::endian::endian_reverse(headers.pkey)} << 16);
  bth.congestion_and_qpn = value(headers.destination);
  bth.ack_request_and_psn =
      (headers.ack_request ? Bth::kAckRequest : 0) | headers.reading << Bth::kReadingShift | headers.psn.value();

  if (opcode.has(kXrcEth)) append(at, Be32(headers.srq & kMask24));
  if (opcode.has(kDeth)) {
    append(at, Be32(headers.qkey));
    append(at, Be32(value(headers.source)));
  }
  if (opcode.has(kFeth)) append(at, Be32(headers.flush));
  if (opcode.has(kReth) || opcode.has(kAtomicEth)) {
    append(at, Be64(headers.address));
    append(at, Be32(headers.rkey));
    if (opcode.has(kReth)) {
      append(at, Be32(headers.dma_length));
    } else {
      append(at, Be64(headers.operand));
      append(at, Be64(headers.compare));
    }
  }
  if (opcode.has(kAeth)) append(at, Be32(static_cast<uint32_t>(headers.syndrome) << 24 | (headers.msn & kMask24)));
  if (opcode.has(kAtomicAckEth)) append(at, Be64(headers.operand));
  if (opcode.has(kImmediate)) append(at, headers.immediate);
  if (opcode.has(kIeth)) append(at, Be32(headers.rkey));
  std::memset(at + payload_bytes, 0, 4);  // the pad; any excess lies where the ICRC goes
}

// Writes everything but the payload and the ICRC. `frame` has room for kMaxFrame bytes.
[[gnu::always_inline]] inline Draft write_headers(uint8_t* frame, const OuterHeaders& outer_headers,
                                                  const Headers& headers, uint32_t payload_bytes) {
  const Draft draft = begin_headers(frame, outer_headers, headers.opcode, payload_bytes);
  finish_headers(draft, headers, payload_bytes);
  return draft;
}

// Writes a CNP, all but its ICRC, and returns its size.
uint32_t write_cnp(uint8_t* frame, const OuterHeaders& outer_headers, Qpn destination);

// Removes Route::vlan_priority from a frame of any kind that we made, and returns it.
uint8_t take_vlan_priority(uint8_t* frame);

// Does to a frame what a congested switch would. The ICRC does not cover the bits that change.
void mark_congestion(uint8_t* frame);

// Of a frame that has been built here.
inline Covered covered_in(const uint8_t* frame, size_t frame_bytes) {
  return {frame + sizeof(Ethernet), static_cast<uint32_t>(frame_bytes - sizeof(Ethernet) - kIcrcBytes),
          header_at<Ethernet>(frame).type != kEtherTypeIpv4};
}

inline void store_icrc(const Covered& packet, uint32_t value) {
  boost::endian::store_little_u32(const_cast<uint8_t*>(packet.ip) + packet.length, value);
}

// Computes and stores the ICRC of a finished frame.
inline void seal(uint8_t* frame, size_t frame_bytes) {
  const Covered packet = covered_in(frame, frame_bytes);
  store_icrc(packet, icrc.one(packet));
}

// The last two steps at once, for a payload of kLeastCopiedPayload or more. False, with nothing done, if there is no
// kernel for that.
inline bool fill_and_seal(const Covered& packet, uint8_t* to, std::span<const uint8_t> payload) {
  if (icrc.copying == nullptr) return false;
  store_icrc(packet, icrc.copying(packet, {to, payload.size()}, payload.data()));
  return true;
}

}  // namespace roced::wire
