#pragma once

#include <array>
#include <cstring>
#include <span>

#include "daemon/wire/icrc.h"
#include "daemon/wire/layout.h"
#include "daemon/wire/numbers.h"
#include "daemon/wire/opcode.h"
#include "daemon/wire/syndrome.h"

namespace roced::wire {

// An IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  static Gid from_ipv4(const std::array<uint8_t, 4>& a) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, a[0], a[1], a[2], a[3]}};
  }
  // From four bytes or sixteen.
  static Gid from_address(std::span<const uint8_t> address) {
    Gid gid = from_ipv4({});
    std::memcpy(gid.bytes.data() + gid.bytes.size() - address.size(), address.data(), address.size());
    return gid;
  }
  std::array<uint8_t, 4> ipv4() const { return {bytes[12], bytes[13], bytes[14], bytes[15]}; }
  bool is_ipv4() const { return from_ipv4(ipv4()) == *this; }
  bool is_multicast() const { return is_ipv4() ? bytes[12] >> 4 == 0xE : bytes[0] == 0xFF; }
  bool empty() const { return *this == Gid{}; }
  auto operator<=>(const Gid&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison
};

// The FETH's fields.
constexpr uint32_t kFlushGlobal = 1, kFlushPersistent = 2, kFlushPlacementBits = 0x0F;
constexpr uint32_t kFlushWholeRegion = 0x10, kFlushScopeBits = 0x30;

// Between two Roced ends, READ responses say which reading of memory they are from, in six reserved bits of the BTH.
// A READ request asks for that by leaving AckReq clear, and names the newest reading that its sender has accepted.
constexpr uint8_t kReadingBits = 0x3F;
constexpr bool is_superseded(uint8_t reading, uint8_t newest) { return ((newest - reading - 1) & kReadingBits) < 32; }

// A BTH and its extensions, to be written. Only the fields that the opcode carries have a meaning.
struct Headers {
  Opcode opcode{};
  bool solicited = false;
  bool ack_request = false;
  Syndrome syndrome = Syndrome::kAck;
  uint16_t pkey = kDefaultPkey;
  uint8_t reading = 0;
  Qpn destination{};
  Psn psn{};
  uint32_t msn = 0;
  uint32_t rkey = 0;  // RETH, AtomicETH or IETH
  uint64_t address = 0;
  uint32_t dma_length = 0;
  uint32_t immediate = 0;  // opaque, so left in network order
  uint32_t flush = 0;
  uint64_t operand = 0;  // the value to swap in or add; in an atomic ACK, the value before
  uint64_t compare = 0;
  uint32_t qkey = 0;
  Qpn source{};
  uint32_t srq = 0;  // XRCETH
  Service prefix{};  // added to an RC opcode whose headers are the same in that service
};

inline const uint8_t* bth_in(const Covered& packet) {
  return packet.ip + (packet.ipv6 ? sizeof(Ipv6) : sizeof(Ipv4)) + sizeof(Udp);
}

// A received packet, whose fields are read where they lie. Ask only for those that its opcode carries, and only if it
// is whole. What bounds it is read once, since a virtual device's far end can write to a frame at any time.
class Packet {
 public:
  Packet() = default;
  explicit Packet(const Covered& covered) : bth_(bth_in(covered)), opcode_(Opcode{bth().opcode}), ipv6_(covered.ipv6) {
    payload_bytes_ =
        static_cast<int32_t>(covered.ip + covered.length - payload_start()) - (bth().flags >> Bth::kPadShift & 3);
  }

  // Whether it is long enough for its opcode's headers and its pad.
  bool is_whole() const { return payload_bytes_ >= 0; }
  // The same under an opcode with the same headers. With a constant one, the compiler drops what cannot apply.
  Packet as(Opcode opcode) const {
    Packet same = *this;
    same.opcode_ = opcode;
    return same;
  }
  // The same, after its headers from the IP header on, and its payload, have been copied to lie round `payload`.
  Packet moved_to(const uint8_t* payload) const {
    Packet same = *this;
    same.bth_ = payload - (payload_start() - bth_);
    return same;
  }

  const Bth& bth() const { return header_at<Bth>(bth_); }
  Opcode opcode() const { return opcode_; }
  OpcodeInfo traits() const { return info(opcode_); }
  std::span<const uint8_t> payload() const { return {payload_start(), static_cast<uint32_t>(payload_bytes_)}; }

  bool solicited() const { return (bth().flags & Bth::kSolicited) != 0; }
  Qpn destination() const { return Qpn{bth().congestion_and_qpn & kMask24}; }
  bool ack_request() const { return (sequence_flags() & Bth::kAckRequest >> Bth::kReadingShift) != 0; }
  uint8_t reading() const { return sequence_flags() & kReadingBits; }
  Psn psn() const { return Psn(bth().ack_request_and_psn); }

  uint32_t srq() const { return extension<Be32>(0) & kMask24; }
  uint32_t qkey() const { return extension<Be32>(0); }
  Qpn source() const { return Qpn{extension<Be32>(4) & kMask24}; }
  uint32_t flush() const { return extension<Be32>(traits().has(kXrcEth) ? 4 : 0); }
  // The first two are in an AtomicETH too.
  uint64_t address() const { return target<Reth>().address; }
  uint32_t rkey() const { return target<Reth>().rkey; }
  uint32_t dma_length() const { return target<Reth>().length; }
  uint64_t swap_or_add() const { return target<AtomicEth>().swap_or_add; }
  uint64_t compare() const { return target<AtomicEth>().compare; }
  // A response without an AETH counts as an ACK.
  Syndrome syndrome() const { return traits().has(kAeth) ? Syndrome{extension<uint8_t>(0)} : Syndrome::kAck; }
  uint32_t msn() const { return extension<Be32>(0) & kMask24; }
  uint64_t original() const { return extension<Be64>(4); }
  // It is opaque, so it is left in network order.
  uint32_t immediate() const {
    uint32_t bytes = 0;
    std::memcpy(&bytes, payload_start() - sizeof bytes, sizeof bytes);
    return bytes;
  }
  uint32_t key_to_invalidate() const { return header_at<Be32>(payload_start() - sizeof(Be32)); }

  bool is_ipv4() const { return !ipv6_; }
  std::span<const uint8_t> ip_header() const {
    const size_t bytes = ipv6_ ? sizeof(Ipv6) : sizeof(Ipv4);
    return {bth_ - sizeof(Udp) - bytes, bytes};
  }
  bool met_congestion() const { return (ip_header()[1] >> (ipv6_ ? 4 : 0) & kEcnCongested) == kEcnCongested; }
  // The source and the destination, which end the header in both versions.
  std::span<const uint8_t> addresses() const { return ip_header().last(ipv6_ ? 32 : 8); }
  Gid source_gid() const { return Gid::from_address(addresses().first(addresses().size() / 2)); }
  Gid destination_gid() const { return Gid::from_address(addresses().last(addresses().size() / 2)); }

 private:
  const uint8_t* payload_start() const { return bth_ + sizeof(Bth) + traits().extension_bytes; }
  uint8_t sequence_flags() const { return bth_[offsetof(Bth, ack_request_and_psn)]; }
  template <class Field>
  const Field& extension(size_t offset) const {
    return header_at<Field>(bth_ + sizeof(Bth) + offset);
  }
  template <class Header>
  const Header& target() const {
    return extension<Header>((traits().has(kXrcEth) ? 4 : 0) + (traits().has(kFeth) ? 4 : 0));
  }

  const uint8_t* bth_ = nullptr;
  int32_t payload_bytes_ = 0;
  Opcode opcode_{};
  bool ipv6_ = false;
};

// What never changes in the BTHs that come to one QP by one link, so that one comparison checks it all: the service,
// the version, the partition and the QP number. The link's number takes the place of the congestion bits.
class BthTemplate {
 public:
  // This one matches nothing.
  BthTemplate() = default;
  BthTemplate(const Packet& packet, uint32_t link)
      : bits_((boost::endian::load_little_u64(&packet.bth().opcode) & 0xFFFF'FF00'FF7F'0FE0) | uint64_t{link} << 32) {}

  bool operator==(const BthTemplate&) const = default;

 private:
  uint64_t bits_ = UINT64_MAX;
};

constexpr uint32_t pad_for(size_t payload) { return -payload % 4; }

}  // namespace roced::wire
