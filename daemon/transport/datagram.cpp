#include "daemon/transport/datagram.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/marks.h"

namespace roced::transport {
namespace {

constexpr uint32_t kUseOwnQkey = 1U << 31;

Progress refuse_datagram(SendWork& work, ibv_wc_status status) {
  work.status = status;
  return Progress::kMade;
}

// With kMade it has been sent, or has an error status.
Progress send_datagram(Runtime& runtime, QueuePair& qp, SendWork& work) {
  if (is_marked(work) && !obey_mark(qp, work)) [[unlikely]]
    return Progress::kIdle;
  if (work.status != IBV_WC_SUCCESS) return Progress::kMade;
  const ipc::DatagramOperands& to = work.wqe.datagram;
  const Address* address = qp.addresses.find(to.address_handle);
  const bool immediate = work.wqe.op == ipc::Op::kSendImmediate;
  if ((work.wqe.op != ipc::Op::kSend && !immediate) || address == nullptr || address->pd != qp.actor.pd) {
    return refuse_datagram(work, IBV_WC_LOC_QP_OP_ERR);
  }
  if (work.length > address->mtu) return refuse_datagram(work, IBV_WC_LOC_LEN_ERR);
  const Path& path = address->path;
  FrameSink& sink = *runtime.sinks[path.link];
  // A group may have members on this device too.
  FrameSink* own = path.route.destination.is_multicast() ? runtime.sinks[loopback_link(device_of(qp.link))] : nullptr;
  if (!sink.has_room() || (own != nullptr && !own->has_room())) return Progress::kBlocked;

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
  const uint32_t filled = sink.filled;
  const Copy copy = commit_part_at_hand(runtime, qp, sink, draft, work, 0, work.length)
                        ? Copy::kStarted
                        : gather_work(runtime, qp,
                                      {.role = Stream::kSources,
                                       .number = qp.requester.assigned,
                                       .link = path.link,
                                       .multicast = own != nullptr},
                                      sink, wire::Draft(draft), work, 0, work.length);
  if (copy != Copy::kStarted) return copy == Copy::kWait ? Progress::kIdle : refuse_datagram(work, IBV_WC_LOC_PROT_ERR);
  qp.requester.assigned++;
  if (sink.filled == filled) return Progress::kMade;  // it leaves after a copy
  if (own != nullptr) own->append(sink.frame(filled));
  qp.requester.unacknowledged = qp.requester.assigned;
  qp.counters.sent.add(1, sink.length(filled));
  return Progress::kMade;
}

// As one stretch, since it may have to wait halfway.
[[gnu::noinline]] Copy place_joined(Runtime& runtime, QueuePair& qp, std::span<const uint8_t> header,
                                    std::span<const uint8_t> payload) {
  std::array<uint8_t, sizeof(wire::Ipv6) + wire::kMaxPayload> joined;
  if (payload.size() > wire::kMaxPayload) return Copy::kFailed;
  std::ranges::copy(payload, std::ranges::copy(header, joined.begin()).out);
  return scatter_parts(runtime, qp, {Stream::kResponder, 0, Fault::kBadReceiveBuffer}, qp.receiving_actor(),
                       qp.receive().buffers, 0, {joined.data(), header.size() + payload.size()}, false);
}

Copy place_datagram(Runtime& runtime, QueuePair& qp, std::span<const uint8_t> header,
                    std::span<const uint8_t> payload) {
  const ReceiveWork& receive = qp.receive();
  if (receive.is_refused()) return Copy::kFailed;
  if (const AtHand target = at_hand(runtime, qp, Stream::kResponder, qp.receiving_actor(), receive.buffers, 0,
                                    header.size() + payload.size())) {
    memory::place(target.host, header.data(), header.size(), false);
    if (!payload.empty()) memory::place(target.host + header.size(), payload.data(), payload.size(), true);
    if (target.is_intact()) return Copy::kStarted;
  }
  return place_joined(runtime, qp, header, payload);
}

bool drop_datagram(Runtime& runtime, const QueuePair& qp, wire::Drop reason) {
  runtime.drop(reason, qp.link);
  return true;
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Progress send_datagrams(Runtime& runtime, QueuePair& qp, uint32_t quota) {
  RequesterState& state = qp.requester;
  Progress progress = Progress::kIdle;
  for (; quota != 0 && qp.state() == IBV_QPS_RTS && !state.barrier; quota--) {
    if (state.started == qp.sends().fetched() && !qp.sends().fetch()) break;
    SendWork& work = qp.sends().at(state.started);
    if (const Progress sent = send_datagram(runtime, qp, work); sent != Progress::kMade) {
      if (sent == Progress::kBlocked) qp.pending |= kRequests;
      progress = std::max(progress, sent);
      break;
    }
    work.end = state.assigned;
    state.barrier = work.status != IBV_WC_SUCCESS;
    state.sending = ++state.started;
    progress = Progress::kMade;
  }
  retire(runtime, qp);
  return progress;
}

[[gnu::flatten]] bool receive_datagram(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const wire::OpcodeInfo opcode = packet.traits();
  if (!opcode.has(wire::kDeth)) return drop_datagram(runtime, qp, wire::Drop::kWrongTransport);
  if (packet.qkey() != qp.attributes.qkey) return drop_datagram(runtime, qp, wire::Drop::kBadQkey);
  // The buffer begins with room for an IPv6 header; an IPv4 header goes at the end of that, after zeros.
  std::array<uint8_t, sizeof(wire::Ipv6)> header{};
  if (packet.is_ipv4()) {
    std::memcpy(&header[header.size() - sizeof(wire::Ipv4)], packet.ip_header().data(), sizeof(wire::Ipv4));
  } else {
    std::memcpy(header.data(), packet.ip_header().data(), header.size());
  }
  const auto length = static_cast<uint32_t>(header.size() + packet.payload().size());
  // A packet that had to wait has taken one already.
  if (qp.responder.has_receive ? qp.receive().is_too_small_for(length) : !take_receive(qp, length)) {
    if (holds_most_completions(qp) && qp.has_pending_copies(Stream::kResponder)) return false;
    return drop_datagram(runtime, qp, wire::Drop::kNoReceive);
  }
  const Copy copy = place_datagram(runtime, qp, header, packet.payload());
  if (copy == Copy::kWait) return false;
  if (copy == Copy::kFailed) {
    const ibv_wc_status status = qp.receive().is_refused() ? qp.receive().refusal : IBV_WC_LOC_PROT_ERR;
    enter_error(runtime, qp, Failure::kReceiveFailed, status);
    fail_receive(runtime, qp, status);
    return true;
  }
  const bool immediate = opcode.has(wire::kImmediate);
  ipc::Completion completion{};
  completion.byte_length = length;
  completion.immediate = immediate ? packet.immediate() : 0;
  completion.opcode = IBV_WC_RECV;
  completion.flags = IBV_WC_GRH | (immediate ? IBV_WC_WITH_IMM : 0);
  // RoCE has no service level. ConnectX puts the kind of IP header there, and UCX drops IPv4 datagrams without it.
  completion.sl = packet.is_ipv4() ? 2 : 1;
  completion.source_qpn = value(packet.source());
  complete_receive(runtime, qp, completion, packet.solicited());
  return true;
}

}  // namespace roced::transport
