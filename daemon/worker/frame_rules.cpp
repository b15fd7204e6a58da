#include "daemon/worker/frame_rules.h"

#include "daemon/transport/path.h"
#include "daemon/wire/parse.h"

namespace roced::worker {
namespace {

using ipc::FrameKind;

FrameKind kind_of_management(std::span<const uint8_t> mad) {
  constexpr size_t kAttributeOffset = 16;
  constexpr uint32_t kFirstAttribute = 0x10;
  if (mad.size() < kAttributeOffset + 2) return FrameKind::kOther;
  const uint32_t place = boost::endian::load_big_u16(&mad[kAttributeOffset]) - kFirstAttribute;
  constexpr auto kFirst = static_cast<uint32_t>(FrameKind::kCmReq), kEnd = static_cast<uint32_t>(FrameKind::kOther);
  return place < kEnd - kFirst ? static_cast<FrameKind>(kFirst + place) : FrameKind::kOther;
}

FrameKind kind_of(const wire::Packet& packet) {
  using wire::Operation;
  if (packet.opcode() == wire::Opcode::kCnp) return FrameKind::kCnp;
  if (packet.destination() == wire::kManagementQpn) return kind_of_management(packet.payload());
  switch (packet.traits().operation) {
    case Operation::kSend: return FrameKind::kSend;
    case Operation::kWrite:
    case Operation::kAtomicWrite: return FrameKind::kWrite;
    case Operation::kRead: return FrameKind::kRead;
    case Operation::kAtomic: return FrameKind::kAtomic;
    case Operation::kFlush: return FrameKind::kFlush;
    case Operation::kReadResponse: return FrameKind::kReadResponse;
    case Operation::kAtomicAcknowledge: return FrameKind::kAtomicAck;
    case Operation::kAcknowledge:
      return wire::is_ack(packet.syndrome())   ? FrameKind::kAck
             : wire::is_rnr(packet.syndrome()) ? FrameKind::kRnrNak
                                               : FrameKind::kNak;
    case Operation::kUnknown: break;
  }
  return FrameKind::kOther;
}

}  // namespace

FrameFacts::FrameFacts(std::span<const uint8_t> frame) : bytes(frame.size()) {
  wire::Covered covered{};
  if (wire::check_outer_headers(frame, covered) != wire::Drop::kNone) return;
  const wire::Packet packet(covered);
  if (!packet.is_whole()) return;
  kind = kind_of(packet);
  destination = value(packet.destination());
  source = packet.traits().has(wire::kDeth) ? value(packet.source()) : 0;
  psn = packet.psn().value();
}

ipc::TraceEvent FrameFacts::event(ipc::TraceKind as, uint32_t link) const {
  return {.kind = as,
          .code = static_cast<uint8_t>(kind),
          .device = static_cast<uint8_t>(transport::device_of(link)),
          .qpn = destination,
          .other = source,
          .number = psn,
          .bytes = bytes};
}

FrameRule::FrameRule(const ipc::Rule& given) : rule(given) {
  if (rule.names_process() || rule.names_qp()) senders_ = ipc::Mapping::anonymous(wire::kMask24 / 8 + 1);
}

bool FrameRule::fires_on(const FrameFacts& frame) {
  if (!rule.covers(ipc::Rule::Subject::kFrame, static_cast<uint32_t>(frame.kind))) return false;
  const uint32_t sender = frame.source != 0 ? frame.source : frame.destination;
  if (senders() != nullptr && (senders()[sender / 8] >> sender % 8 & 1) == 0) return false;
  return rule.falls_on(++matched_) && ++due_ <= rule.times;
}

}  // namespace roced::worker
