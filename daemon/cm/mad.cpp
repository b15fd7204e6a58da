#include "daemon/cm/mad.h"

#include <algorithm>

namespace roced::cm {
namespace {

constexpr size_t kHeaderBytes = 24, kBodyBytes = 232;
// Base version, class, class version and method.
constexpr std::array<uint8_t, 4> kPreamble{1, 0x07, 2, 0x03};

// Where a field lies, as the specification counts: its first byte, the bits before it in that byte, and its width.
struct At {
  size_t byte, skip, bits;

  size_t bytes() const { return (skip + bits + 7) / 8; }
  size_t shift() const { return 8 * bytes() - skip - bits; }
  uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
};

struct Writer {
  uint8_t* base;

  void operator()(uint64_t field, At at) const {
    uint64_t word = (field & at.mask()) << at.shift();
    for (size_t i = at.bytes(); i-- > 0; word >>= 8) base[at.byte + i] |= word;
  }
  void bytes(std::span<const uint8_t> field, size_t offset) const { std::ranges::copy(field, base + offset); }
};

struct Reader {
  const uint8_t* base;

  template <class Field>
  void operator()(Field& field, At at) const {
    uint64_t word = 0;
    for (size_t i = 0; i < at.bytes(); i++) word = word << 8 | base[at.byte + i];
    field = static_cast<Field>(word >> at.shift() & at.mask());
  }
  void bytes(std::span<uint8_t> field, size_t offset) const { std::copy_n(base + offset, field.size(), field.begin()); }
};

template <class M, class Visit>
void visit_req(M& m, Visit field) {
  field(m.local_id, {0, 0, 32});
  field(m.service, {8, 0, 64});
  field(m.guid, {16, 0, 64});
  field(m.qkey, {28, 0, 32});
  field(m.qpn, {32, 0, 24});
  field(m.responder_resources, {35, 0, 8});
  field(m.initiator_depth, {39, 0, 8});
  field(m.remote_timeout, {43, 0, 5});
  field(m.transport, {43, 5, 2});
  field(m.flow_control, {43, 7, 1});
  field(m.psn, {44, 0, 24});
  field(m.local_timeout, {47, 0, 5});
  field(m.retry_count, {47, 5, 3});
  field(m.pkey, {48, 0, 16});
  field(m.mtu, {50, 0, 4});
  field(m.rnr_retry_count, {50, 5, 3});
  field(m.max_retries, {51, 0, 4});
  field(m.srq, {51, 4, 1});
  field(m.extended_transport, {51, 5, 3});
  field(m.local_lid, {52, 0, 16});
  field(m.remote_lid, {54, 0, 16});
  field.bytes(m.local_gid.bytes, 56);
  field.bytes(m.remote_gid.bytes, 72);
  field(m.flow_label, {88, 0, 20});
  field(m.rate, {91, 2, 6});
  field(m.traffic_class, {92, 0, 8});
  field(m.hop_limit, {93, 0, 8});
  field(m.service_level, {94, 0, 4});
  field(m.ack_timeout, {95, 0, 5});
}

template <class M, class Visit>
void visit_rep(M& m, Visit field) {
  field(m.qkey, {8, 0, 32});
  field(m.qpn, {12, 0, 24});
  field(m.eecn, {16, 0, 24});
  field(m.psn, {20, 0, 24});
  field(m.responder_resources, {24, 0, 8});
  field(m.initiator_depth, {25, 0, 8});
  field(m.ack_delay, {26, 0, 5});
  field(m.flow_control, {26, 7, 1});
  field(m.rnr_retry_count, {27, 0, 3});
  field(m.srq, {27, 3, 1});
  field(m.guid, {28, 0, 64});
}

// The one description of each body, for both directions. Private data ends them all.
template <class M, class Visit>
void visit_body(M& m, Visit field) {
  const size_t size = private_bytes(m.kind);
  field.bytes(std::span(m.private_data).first(size), kBodyBytes - size);
  if (m.kind != Kind::kReq && m.kind < Kind::kSidrReq) {
    field(m.local_id, {0, 0, 32});
    field(m.remote_id, {4, 0, 32});
  }
  switch (m.kind) {
    case Kind::kReq: return visit_req(m, field);
    case Kind::kRep: return visit_rep(m, field);
    case Kind::kMra:
      field(m.about, {8, 0, 2});
      field(m.service_timeout, {9, 0, 5});
      return;
    case Kind::kRej:
      field(m.about, {8, 0, 2});
      field(m.info_bytes, {9, 0, 7});
      field(m.reason, {10, 0, 16});
      field.bytes(m.info, 12);
      return;
    case Kind::kDreq: return field(m.qpn, {8, 0, 24});
    case Kind::kSidrReq:
      field(m.local_id, {0, 0, 32});
      field(m.pkey, {4, 0, 16});
      field(m.service, {8, 0, 64});
      return;
    case Kind::kSidrRep:
      field(m.remote_id, {0, 0, 32});
      field(m.reason, {4, 0, 8});
      field(m.info_bytes, {5, 0, 8});
      field(m.qpn, {8, 0, 24});
      field(m.service, {12, 0, 64});
      field(m.qkey, {20, 0, 32});
      field.bytes(m.info, 24);
      return;
    case Kind::kRtu:
    case Kind::kDrep: return;
  }
}

constexpr At kTransactionAt{8, 0, 64}, kKindAt{16, 0, 16};
constexpr At kIpVersionAt{1, 0, 4}, kSourcePortAt{2, 0, 16};
constexpr size_t kSourceOffset = 4, kDestinationOffset = 20;

}  // namespace

size_t private_bytes(Kind kind) {
  constexpr std::array<uint8_t, 9> kSizes{92, 222, 148, 196, 224, 220, 224, 216, 136};
  return kSizes.at(static_cast<size_t>(kind) - static_cast<size_t>(Kind::kReq));
}

Mad encode(const Message& message) {
  Mad mad{};
  const Writer header{mad.data()};
  header.bytes(kPreamble, 0);
  header(message.transaction, kTransactionAt);
  header(static_cast<uint16_t>(message.kind), kKindAt);
  visit_body(message, Writer{mad.data() + kHeaderBytes});
  return mad;
}

std::optional<Message> decode(const Mad& mad) {
  if (!std::equal(kPreamble.begin(), kPreamble.end(), mad.begin())) return std::nullopt;
  Message message;
  const Reader header{mad.data()};
  header(message.transaction, kTransactionAt);
  header(message.kind, kKindAt);
  if (message.kind < Kind::kReq || message.kind > Kind::kSidrRep) return std::nullopt;
  visit_body(message, Reader{mad.data() + kHeaderBytes});
  return message;
}

// Unlike in a GID, only zeros come before an IPv4 address.
void write_ip_header(Message& message, const IpHeader& header) {
  const bool ipv4 = header.destination.is_ipv4();
  const size_t skipped = ipv4 ? 12 : 0;
  std::fill_n(message.private_data.begin(), IpHeader::kBytes, 0);
  const Writer field{message.private_data.data()};
  field(ipv4 ? 4 : 6, kIpVersionAt);
  field(header.source_port, kSourcePortAt);
  field.bytes(std::span(header.source.bytes).subspan(skipped), kSourceOffset + skipped);
  field.bytes(std::span(header.destination.bytes).subspan(skipped), kDestinationOffset + skipped);
}

std::optional<IpHeader> read_ip_header(const Message& message) {
  const Reader field{message.private_data.data()};
  uint8_t version = 0;
  field(version, kIpVersionAt);
  if (message.private_data[0] != 0 || (version != 4 && version != 6)) return std::nullopt;
  const auto address = [&](size_t offset) {
    return wire::Gid::from_address(std::span(message.private_data).subspan(offset, 16).last(version == 4 ? 4 : 16));
  };
  IpHeader header{address(kSourceOffset), address(kDestinationOffset), 0};
  field(header.source_port, kSourcePortAt);
  return header;
}

}  // namespace roced::cm
