#include "daemon/transport/datagram.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"

namespace roced::transport {
namespace {

constexpr uint32_t kUseOwnQkey = 1U << 31;

// Nothing if there is no room to send.
std::optional<ibv_wc_status> send_datagram(Context& context, QueuePair& qp, SendWork& work) {
  if (work.status != IBV_WC_SUCCESS) return work.status;
  const ipc::DatagramOperands& to = work.wqe.datagram;
  const Address* address = qp.addresses.find(to.address_handle);
  const bool immediate = work.wqe.op == ipc::Op::kSendImmediate;
  if ((work.wqe.op != ipc::Op::kSend && !immediate) || address == nullptr || address->pd != qp.actor.pd) {
    return IBV_WC_LOC_QP_OP_ERR;
  }
  if (work.length > address->mtu) return IBV_WC_LOC_LEN_ERR;
  const Path& path = address->path;
  FrameSink& sink = *context.sinks[path.link];
  // A group may have members on this device too.
  FrameSink* own = path.route.destination.is_multicast() ? context.sinks[loopback_link(device_of(qp.link))] : nullptr;
  if (sink.room() == 0 || (own != nullptr && own->room() == 0)) return std::nullopt;

  const wire::Headers headers{.opcode = immediate ? wire::Opcode::kDatagramImmediate : wire::Opcode::kDatagram,
                              .solicited = (work.wqe.flags & IBV_SEND_SOLICITED) != 0,
                              .destination = wire::Qpn{to.qpn & wire::kMask24},
                              .psn = wire::Psn(qp.requester.assigned),
                              .immediate = work.wqe.immediate,
                              .qkey = (to.qkey & kUseOwnQkey) != 0 ? qp.attributes.qkey : to.qkey,
                              .source = qp.number};
  const wire::Draft draft = wire::write_headers(sink.next(), address->outer_headers, headers, work.length);
  address->outer_headers.set_source_port(sink.next(),
                                         wire::source_port_for(path.route.flow_label, qp.number, headers.destination));
  if (!read_message(context, qp, work, 0, {draft.payload, work.length})) return IBV_WC_LOC_PROT_ERR;
  if (own != nullptr) own->append({sink.next(), draft.frame_bytes});
  sink.commit(draft.frame_bytes);
  qp.requester.assigned++;
  qp.counters.sent.add(1, draft.frame_bytes);
  return IBV_WC_SUCCESS;
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Progress send_datagrams(Context& context, QueuePair& qp, uint32_t quota) {
  Progress progress = Progress::kIdle;
  for (; quota != 0 && qp.state() == IBV_QPS_RTS && qp.sends.has_work(); quota--) {
    const std::optional<ibv_wc_status> status = send_datagram(context, qp, qp.sends.at(qp.sends.completed()));
    if (!status) return std::max(progress, Progress::kBlocked);
    complete_send(context, qp, *status);
    qp.requester.sending = qp.requester.started = qp.sends.completed();
    progress = Progress::kMade;
  }
  return progress;
}

[[gnu::flatten]] wire::Drop receive_datagram(Context& context, QueuePair& qp, const wire::Packet& packet) {
  const wire::OpcodeInfo opcode = info(packet.opcode);
  if (!opcode.has(wire::kDeth)) return wire::Drop::kWrongTransport;
  if (packet.qkey != qp.attributes.qkey) return wire::Drop::kBadQkey;
  // The buffer begins with room for an IPv6 header; an IPv4 header goes at the end of that, after zeros.
  std::array<uint8_t, sizeof(wire::Ipv6)> header{};
  if (packet.is_ipv4()) {
    std::memcpy(&header[header.size() - sizeof(wire::Ipv4)], packet.ip_header().data(), sizeof(wire::Ipv4));
  } else {
    std::memcpy(header.data(), packet.ip_header().data(), header.size());
  }
  const auto length = static_cast<uint32_t>(header.size() + packet.payload.size());
  if (!take_receive(qp, length)) return wire::Drop::kNoReceive;

  const ReceiveWork& receive = qp.receive();
  if (receive.malformed || !scatter(context, qp, qp.receiving_actor(), receive.buffers, 0, header) ||
      !scatter(context, qp, qp.receiving_actor(), receive.buffers, header.size(), packet.payload)) {
    enter_error(context, qp, Failure::kReceiveFailed, IBV_WC_LOC_PROT_ERR);
    fail_receive(context, qp, IBV_WC_LOC_PROT_ERR);
    return wire::Drop::kNone;
  }
  const bool immediate = opcode.has(wire::kImmediate);
  ipc::Completion completion{};
  completion.byte_length = length;
  completion.immediate = immediate ? packet.immediate : 0;
  completion.opcode = IBV_WC_RECV;
  completion.flags = IBV_WC_GRH | (immediate ? IBV_WC_WITH_IMM : 0);
  // RoCE has no service level. ConnectX puts the kind of IP header there, and UCX drops IPv4 datagrams without it.
  completion.sl = packet.is_ipv4() ? 2 : 1;
  completion.source_qpn = value(packet.source);
  complete_receive(context, qp, completion, packet.solicited);
  return wire::Drop::kNone;
}

}  // namespace roced::transport
