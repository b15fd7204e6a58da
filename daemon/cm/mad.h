// The management datagrams of the InfiniBand connection manager, and the IP addressing that RDMA CM puts in them.
#pragma once

#include <optional>

#include "daemon/wire/packet.h"

namespace roced::cm {

using Mad = std::array<uint8_t, 256>;

enum class Kind : uint16_t { kReq = 0x10, kMra, kRej, kRep, kRtu, kDreq, kDrep, kSidrReq, kSidrRep };

// What an MRA or a REJ answers.
constexpr uint8_t kAboutReq = 0, kAboutRep = 1, kAboutOther = 2;
constexpr uint8_t kTransportRc = 0, kTransportUc = 1, kTransportExtended = 3;
constexpr uint8_t kExtendedXrc = 1;

// A REJ's reasons, which programs see as the event's status.
constexpr uint16_t kNoResources = 3, kTimedOut = 4, kInvalidCommId = 6, kInvalidService = 8, kInvalidTransport = 9,
                   kStale = 10, kInvalidGid = 12, kInvalidMtu = 26, kConsumer = 28, kVendorOption = 35;
// A SIDR_REP's statuses.
constexpr uint16_t kLookupOk = 0, kLookupUnsupported = 1, kLookupRejected = 2, kLookupNoQp = 3;

// Only the fields that the kind carries have a meaning. "Local" is the sender. Times are exponents: see time_of.
struct Message {
  Kind kind{};
  uint64_t transaction = 0;
  uint32_t local_id = 0, remote_id = 0;  // a SIDR_REQ's request ID is its local_id, and its reply's remote_id
  uint64_t service = 0, guid = 0;
  uint32_t qkey = 0, qpn = 0, psn = 0, flow_label = 0;
  uint32_t eecn = 0;  // where an XRC REP has its QP number
  uint16_t pkey = wire::kDefaultPkey, local_lid = 0xFFFF, remote_lid = 0xFFFF;
  uint16_t reason = 0;  // or status
  uint8_t responder_resources = 0, initiator_depth = 0, flow_control = 0, retry_count = 0, rnr_retry_count = 0, srq = 0;
  uint8_t transport = 0, extended_transport = 0, mtu = 0, rate = 0, traffic_class = 0, hop_limit = 0;
  uint8_t service_level = 0;
  uint8_t remote_timeout = 0, local_timeout = 0, max_retries = 0, ack_timeout = 0, ack_delay = 0, service_timeout = 0;
  uint8_t about = 0, info_bytes = 0;
  wire::Gid local_gid{}, remote_gid{};
  std::array<uint8_t, 72> info{};
  std::array<uint8_t, 224> private_data{};

  bool operator==(const Message&) const = default;
};

size_t private_bytes(Kind kind);
Mad encode(const Message& message);
// Nothing if it is not one of the kinds above.
std::optional<Message> decode(const Mad& mad);

// Starts the private data of a REQ or a SIDR_REQ.
struct IpHeader {
  static constexpr size_t kBytes = 36;

  wire::Gid source, destination;
  uint16_t source_port;
};

void write_ip_header(Message& message, const IpHeader& header);
std::optional<IpHeader> read_ip_header(const Message& message);

constexpr uint64_t service_id(uint16_t port_space, uint16_t port) { return uint64_t{port_space} << 16 | port; }

}  // namespace roced::cm
