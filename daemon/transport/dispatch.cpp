#include "daemon/transport/dispatch.h"

#include "daemon/transport/copies/finish.h"
#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/datagram.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/repairs.h"
#include "daemon/transport/requester/requester.h"
#include "daemon/transport/responder/cnps.h"
#include "daemon/transport/responder/replier.h"
#include "daemon/transport/xrc.h"

namespace roced::transport {
namespace {

using wire::Drop;

constexpr uint64_t kLeastBacklog = 64;

Drop check_connection(const QueuePair& qp, uint32_t link, const wire::Packet& packet) {
  if (service_of(packet.opcode()) != qp.service &&
      (packet.opcode() != wire::Opcode::kCnp || qp.congestion == nullptr)) {
    return Drop::kWrongTransport;
  }
  if (qp.state() < IBV_QPS_RTR || qp.state() == IBV_QPS_ERR) return Drop::kQpNotReady;
  // Ours is the full-member default key, so either membership of that partition matches.
  if ((packet.bth().pkey | 0x8000) != wire::kDefaultPkey) return Drop::kBadPkey;
  const bool ours = qp.service == wire::Service::kUd ? device_of(link) == device_of(qp.link)
                                                     : link == qp.link && qp.outer_headers.is_return_path(packet);
  return ours ? Drop::kNone : Drop::kWrongPath;
}

[[gnu::noinline]] bool take_unless_rc(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (qp.service == wire::Service::kXrc) return deliver_xrc(runtime, qp, packet);
  if (qp.service == wire::Service::kUc) return receive_unacknowledged(runtime, qp, packet);
  return receive_datagram(runtime, qp, packet);
}

// Returns false if the packet must wait for a copy.
bool execute(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (qp.service != wire::Service::kRc) return take_unless_rc(runtime, qp, packet);
  return packet.traits().is_response() ? receive_response(runtime, qp, packet) : receive_request(runtime, qp, packet);
}

Stream stream_of(const QueuePair& qp, const wire::Packet& packet) {
  return packet.traits().is_response() && qp.is_reliable() ? Stream::kResults : Stream::kResponder;
}

// Whether the packet has been refused for now, or put behind others that wait.
bool waits_its_turn(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const Stream role = stream_of(qp, packet);
  if (!qp.is_copying(role)) return false;
  if (role == Stream::kResponder && qp.is_reliable() && refuse_if_stalled(runtime, qp, packet)) return true;
  if (qp.stream(role).backlog.empty()) return false;
  keep_waiting_packet(runtime, qp, role, packet);
  return true;
}

bool has_waiting_packets(const QueuePair& qp, Stream role) {
  return qp.is_copying(role) && !qp.stream(role).backlog.empty();
}

// More than a burst can bring, so that the backlog shrinks.
[[gnu::noinline]] Progress take_waiting_packets(Runtime& runtime, QueuePair& qp, uint32_t quota) {
  Progress progress = Progress::kIdle;
  for (const Stream role : {Stream::kResults, Stream::kResponder}) {
    for (uint32_t left = 2 * quota; left != 0 && has_waiting_packets(qp, role) && qp.state() != IBV_QPS_ERR; left--) {
      Backlogs::Queue& backlog = qp.stream(role).backlog;
      if (!execute(runtime, qp, runtime.backlogs.front(backlog))) break;
      runtime.backlogs.pop(backlog, qp.engine.queue(runtime.worker).backlogged);
      progress = Progress::kMade;
    }
  }
  return progress;
}

void end_draining(QueuePair& qp) {
  for (CopyStream& stream : qp.scratch->streams) stream.draining = stream.draining && stream.has_pending();
}

Progress send_connected(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  // Requests leave half of the room to a long READ response, so that neither direction starves the other.
  const bool replying = owes_reply(qp);
  const uint32_t share = replying ? (std::min(quota, std::max(sink.room(), 1U)) + qp.rate.turns++ % 2) / 2 : quota;
  const uint32_t before = sink.filled;
  const Progress progress = share == 0 ? Progress::kBlocked : send_requests(runtime, qp, sink, share);
  return replying ? std::max(progress, send_replies(runtime, qp, sink, quota - (sink.filled - before))) : progress;
}

[[gnu::noinline]] Progress send_paced(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  Pacer& pacer = qp.rate.pacer;
  quota = std::min(quota, pacer.allowance(*qp.congestion, runtime.now, qp.mtu()));
  const uint32_t before = sink.bytes;
  const Progress progress = send_connected(runtime, qp, sink, quota);
  pacer.on_sent(*qp.congestion, sink.bytes - before);
  if (quota != 0 || qp.is_stopped()) return progress;
  qp.rate.paused_until = std::min(qp.rate.paused_until, pacer.next_send());
  return progress == Progress::kBlocked ? Progress::kIdle : progress;
}

bool holds_packets(const QueuePair& qp) {
  return qp.responder.held_requests != HeldPackets::Id::kNone || qp.requester.held_responses != HeldPackets::Id::kNone;
}

[[gnu::noinline]] Progress take_held_packets(Runtime& runtime, QueuePair& qp, uint32_t quota) {
  const bool requests = take_held_requests(runtime, qp, quota), responses = take_held_responses(runtime, qp, quota);
  update_share(runtime, qp);
  return requests || responses ? Progress::kMade : Progress::kIdle;
}

}  // namespace

bool check_and_take_packet(Runtime& runtime, QueuePair& qp, uint32_t link, const wire::Packet& packet) {
  if (const Drop drop = check_connection(qp, link, packet); drop != Drop::kNone) [[unlikely]] {
    runtime.drop(drop);
    return false;
  }
  if (packet.opcode() == wire::Opcode::kCnp) [[unlikely]] {
    runtime.count(&ProtocolCounts::cnps_received, qp.link);
    qp.rate.pacer.on_cnp(*qp.congestion, runtime.now);
    return true;
  }
  if (packet.met_congestion() && packet.opcode() != wire::Opcode::kAcknowledge) [[unlikely]]
    note_congestion(runtime, qp);
  if (qp.state() == IBV_QPS_RTR && qp.service != wire::Service::kUd && !std::exchange(qp.responder.established, true)) {
    qp.raise(IBV_EVENT_COMM_EST);
  }
  if (packet.destination() == qp.number) qp.bth_template = {packet, link};  // and not a group's
  take_packet(runtime, qp, packet);
  return true;
}

void take_packet(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (qp.rate.has_lost_packets && runtime.backlog >= kLeastBacklog) [[unlikely]]
    note_overrun(runtime, qp);
  if (qp.copying != 0 && waits_its_turn(runtime, qp, packet)) return;
  if (!execute(runtime, qp, packet)) [[unlikely]]
    keep_waiting_packet(runtime, qp, stream_of(qp, packet), packet);
}

[[gnu::noinline]] Progress take_turn(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  Progress progress = Progress::kIdle;
  qp.rate.paused_until = kNever;
  if (qp.copying != 0) end_draining(qp);
  if (holds_packets(qp)) [[unlikely]]
    progress = take_held_packets(runtime, qp, quota);
  if (qp.service == wire::Service::kUd) {
    retire(runtime, qp);
    progress = send_datagrams(runtime, qp, quota);
  } else if (!qp.is_stopped()) {
    if (runtime.now >= qp.requester.deadline) expire_deadline(runtime, qp);
    if (may_repeat_nak(qp)) [[unlikely]]
      repeat_nak(runtime, qp);
    progress = std::max(progress, retire(runtime, qp));
    const uint32_t frames = sink.filled, bytes = sink.bytes;
    if (runtime.now >= qp.requester.probe.due()) [[unlikely]]
      progress = std::max(progress, send_probe(runtime, qp, sink));
    if ((qp.requester.offer_owed || has_repairs(qp)) && !qp.is_stopped()) [[unlikely]] {
      if (qp.requester.offer_owed) send_offer(runtime, qp, sink);
      progress = std::max(progress, send_repairs(runtime, qp, sink));
    }
    progress = std::max(progress, qp.rate.pacer.is_limiting() ? send_paced(runtime, qp, sink, quota)
                                                              : send_connected(runtime, qp, sink, quota));
    qp.counters.sent.add(sink.filled - frames, sink.bytes - bytes);
  }
  if (qp.copying != 0) {
    progress = std::max(progress, take_waiting_packets(runtime, qp, quota));
    update_copying(qp);
  }
  qp.share.reserved = 0;
  if (!qp.is_stopped()) [[likely]] {
    update_share(runtime, qp);
    return progress;
  }
  release_shared(runtime, qp);
  return std::max(progress, flush(runtime, qp, quota));
}

void end_deliveries(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  if (!qp.is_stopped()) update_share(runtime, qp);
  if (owes_reply(qp)) send_replies(runtime, qp, sink, 0);
}

bool is_settled(const QueuePair& qp) {
  const RequesterState& state = qp.requester;
  if (!qp.is_reliable() || state.sending != qp.sends.fetched() || state.barrier || state.offer_owed ||
      qp.share.reserved != 0 || qp.rate.pacer.is_limiting() || owes_reply(qp) || may_repeat_nak(qp) ||
      holds_packets(qp) || has_repairs(qp) || has_waiting_packets(qp, Stream::kResults) ||
      has_waiting_packets(qp, Stream::kResponder)) {
    return false;
  }
  return qp.sends.completed() == state.started || qp.sends.at(qp.sends.completed()).awaits_peer(state.unacknowledged);
}

void release_shared(Runtime& runtime, QueuePair& qp) {
  Peers::stop_waiting(qp);
  qp.share.charge(0);
  forget_repairs(runtime, qp);
  runtime.held_packets.close(qp.responder.held_requests);
  drop_waiting_packets(runtime, qp, Stream::kResults);
  if (qp.state() != IBV_QPS_SQE) drop_waiting_packets(runtime, qp, Stream::kResponder);
}

std::span<uint8_t> spare_scratch(const QueuePair& qp) {
  const ResponderState& state = qp.responder;
  if (qp.sends.completed() != qp.sends.fetched() || state.open != wire::Operation::kUnknown || state.has_receive ||
      state.holds_completions() || qp.copying != 0)
    return {};
  // A peer may repeat a READ or an atomic at any time, so those are kept.
  return std::span(reinterpret_cast<uint8_t*>(qp.scratch), Scratch::bytes(qp.shape))
      .subspan(state.saved_count == 0 ? 0 : sizeof qp.scratch->reading + sizeof qp.scratch->saved);
}

}  // namespace roced::transport
