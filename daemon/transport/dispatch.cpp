#include "daemon/transport/dispatch.h"

#include "daemon/transport/copies/finish.h"
#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/datagram.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/rate_limits.h"
#include "daemon/transport/requester/probes.h"
#include "daemon/transport/requester/repairs.h"
#include "daemon/transport/requester/requester.h"
#include "daemon/transport/responder/cnps.h"
#include "daemon/transport/responder/out_of_sequence.h"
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

PacketHandler handler_for(wire::Opcode opcode) {
  switch (service_of(opcode)) {
    case wire::Service::kRc: return info(opcode).is_response() ? response_handler(opcode) : request_handler(opcode);
    case wire::Service::kUc: return receive_unacknowledged;
    case wire::Service::kXrc: return deliver_xrc;
    default: return receive_datagram;
  }
}

const auto kHandlers = [] {
  std::array<PacketHandler, 256> handlers{};
  for (size_t opcode = 0; opcode < handlers.size(); opcode++)
    handlers[opcode] = handler_for(static_cast<wire::Opcode>(opcode));
  return handlers;
}();

// The packet is of the QP's service.
bool run_handler(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  return kHandlers[static_cast<uint8_t>(packet.opcode())](runtime, qp, packet);
}

Stream stream_of(const QueuePair& qp, const wire::Packet& packet) {
  return packet.traits().is_response() && qp.is_reliable() ? Stream::kResults : Stream::kResponder;
}

// Whether the packet has been refused for now, or put behind others that wait.
[[gnu::noinline]] bool waits_its_turn(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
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
      if (!run_handler(runtime, qp, runtime.backlogs.front(backlog))) break;
      runtime.backlogs.pop(backlog, qp.engine.queue(qp.lane).backlogged);
      progress = Progress::kMade;
    }
  }
  settle_responses(runtime, qp);
  return progress;
}

void end_draining(QueuePair& qp) {
  for (CopyStream& stream : qp.scratch->copies.streams) stream.draining = stream.draining && stream.has_pending();
}

bool has_requests(const QueuePair& qp) { return qp.requester.sending != qp.sends().fetched() || qp.sends().has_more(); }

// Requests leave half of the room to a long READ response, so that neither direction starves the other.
[[gnu::noinline]] Progress send_both(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  const uint32_t share = (std::min(quota, std::max(sink.room(), 1U)) + qp.requester.shared_turns++ % 2) / 2;
  const uint32_t before = sink.filled;
  const Progress progress = has_requests(qp) ? send_requests(runtime, qp, sink, share) : Progress::kIdle;
  return std::max(progress, send_replies(runtime, qp, sink, quota - (sink.filled - before)));
}

Progress send_connected(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota, uint8_t due) {
  if ((due & kReplies) != 0 && owes_reply(qp)) return send_both(runtime, qp, sink, quota);
  return has_requests(qp) ? send_requests(runtime, qp, sink, quota) : Progress::kIdle;
}

[[gnu::always_inline]] inline Progress send_due(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota,
                                                uint8_t due) {
  if (qp.service == wire::Service::kUd) return send_datagrams(runtime, qp, quota);
  if (qp.is_stopped()) [[unlikely]]
    return Progress::kIdle;
  const uint32_t frames = sink.filled, bytes = sink.bytes;
  const Progress progress = send_connected(runtime, qp, sink, quota, due);
  qp.counters.sent.add(sink.filled - frames, sink.bytes - bytes);
  return progress;
}

[[gnu::noinline]] Progress send_paced(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  Pacer& pacer = qp.rate.pacer;
  const bool congested = pacer.is_limiting() && !qp.is_stopped();
  Allowance allowance{quota, runtime.now};
  if (congested)
    allowance = {std::min(quota, pacer.allowance(*qp.congestion, runtime.now, qp.mtu())), pacer.next_send()};
  if (qp.rate.limits.any && allowance.packets != 0) allowance = allowance_by_limits(runtime, qp, allowance.packets);
  // Frames that wait for a copy are counted at once, but are not in the sink.
  const uint64_t counted = qp.counters.sent.bytes, in_sink = sink.bytes;
  const Progress progress = send_due(runtime, qp, sink, allowance.packets, kEverything);
  if (congested) pacer.on_sent(*qp.congestion, sink.bytes - in_sink);
  if (qp.rate.limits.any) pay_limits(runtime, qp, qp.counters.sent.bytes - counted);
  if (allowance.packets != 0 || qp.is_stopped()) return progress;
  qp.rate.paused_until = std::min(qp.rate.paused_until, allowance.ask_again);
  return progress == Progress::kBlocked ? Progress::kIdle : progress;
}

[[gnu::noinline]] Progress keep_up(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  qp.rate.paused_until = kNever;
  const bool requests = take_held_requests(runtime, qp, quota), responses = take_held_responses(runtime, qp, quota);
  Progress progress = requests || responses ? Progress::kMade : Progress::kIdle;
  if (qp.is_stopped()) return progress;
  update_share(runtime, qp);
  if (runtime.now >= qp.requester.deadline) expire_deadline(runtime, qp);
  if (may_repeat_nak(qp)) repeat_nak(runtime, qp);
  progress = std::max(progress, retire(runtime, qp));
  const uint32_t frames = sink.filled, bytes = sink.bytes;
  if (runtime.now >= qp.requester.probe.due()) progress = std::max(progress, send_probe(runtime, qp, sink));
  if (qp.requester.offer_owed && !qp.is_stopped()) progress = std::max(progress, send_offer(runtime, qp, sink));
  if (has_repairs(qp) && !qp.is_stopped()) progress = std::max(progress, send_repairs(runtime, qp, sink));
  qp.counters.sent.add(sink.filled - frames, sink.bytes - bytes);
  return progress;
}

// Receives come with no doorbell while a QP is active, so one that has stopped always has work.
[[gnu::noinline]] Progress flush_stopped(Runtime& runtime, QueuePair& qp, uint32_t quota) {
  release_shared(runtime, qp);
  qp.pending |= kEverything;
  return flush(runtime, qp, quota);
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
    qp.pending |= kEverything;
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
  if (qp.responder.has_lost_packets && runtime.backlog >= kLeastBacklog) [[unlikely]]
    note_overrun(runtime, qp);
  if (qp.copying != 0 && waits_its_turn(runtime, qp, packet)) return;
  if (!run_handler(runtime, qp, packet)) [[unlikely]]
    keep_waiting_packet(runtime, qp, stream_of(qp, packet), packet);
}

void settle(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  const uint8_t due = qp.pending;
  qp.pending &= kRequests | kUpkeep;
  if ((due & kResponsesTaken) != 0) {
    settle_responses(runtime, qp);
    if (!qp.is_stopped()) update_share(runtime, qp);
    if (qp.requester.sending != qp.sends().fetched()) qp.pending |= kRequests;
  }
  if ((due & kReplies) != 0) send_replies(runtime, qp, sink, 0);
}

Progress take_turn(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  uint8_t due = std::exchange(qp.pending, 0);
  if (qp.copying != 0) end_draining(qp);
  Progress upkeep = Progress::kIdle;
  if ((due & kUpkeep) != 0) [[unlikely]] {
    upkeep = keep_up(runtime, qp, sink, quota);
    due = kEverything;
  }
  const Progress progress =
      qp.rate.is_paced() ? send_paced(runtime, qp, sink, quota) : send_due(runtime, qp, sink, quota, due);
  if (qp.copying != 0) {
    upkeep = std::max(upkeep, take_waiting_packets(runtime, qp, quota));
    update_copying(qp);
  }
  qp.share.reserved = 0;
  if (qp.is_stopped()) [[unlikely]] {
    upkeep = std::max(upkeep, flush_stopped(runtime, qp, quota));
  } else {
    update_share(runtime, qp);
  }
  if (upkeep == Progress::kIdle) [[likely]]
    return progress;
  qp.pending |= kEverything;  // it may have made any kind of work
  return std::max(progress, upkeep);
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
  if (qp.sends().completed() != qp.sends().fetched() || state.open != wire::Operation::kUnknown || state.has_receive ||
      state.holds_completions() || qp.copying != 0)
    return {};
  // A peer may repeat a READ or an atomic at any time, so those are kept.
  return std::span(reinterpret_cast<uint8_t*>(qp.scratch), Scratch::bytes(qp.shape))
      .subspan(state.saved_count == 0 ? 0 : sizeof(ReplyHistory));
}

}  // namespace roced::transport
