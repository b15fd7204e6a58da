#include "daemon/transport/responder/replier.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"

namespace roced::transport {
namespace {

using wire::Opcode;
using wire::Syndrome;

struct FaultEffects {
  std::optional<Syndrome> nak;
  // The receive in use completes with this. If there is no such status or no such receive, the event is raised.
  std::optional<ibv_wc_status> receive;
  ibv_event_type event = IBV_EVENT_QP_ACCESS_ERR;
};

FaultEffects effects_of(Fault fault) {
  switch (fault) {
    case Fault::kInvalidRequest: return {Syndrome::kInvalidRequest, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR};
    case Fault::kMalformedAccess: return {Syndrome::kInvalidRequest, std::nullopt};
    case Fault::kAccess: return {Syndrome::kRemoteAccess, std::nullopt};
    case Fault::kAccessWithImmediate: return {Syndrome::kRemoteAccess, IBV_WC_LOC_ACCESS_ERR};
    case Fault::kReceiveTooSmall: return {Syndrome::kInvalidRequest, IBV_WC_LOC_LEN_ERR};
    case Fault::kBadReceiveBuffer: return {Syndrome::kRemoteOperation, IBV_WC_LOC_PROT_ERR};
    case Fault::kBadXrcSrq: return {Syndrome::kInvalidRequest, std::nullopt, IBV_EVENT_QP_REQ_ERR};
    case Fault::kBadInvalidate: break;
  }
  return {std::nullopt, IBV_WC_LOC_ACCESS_ERR};
}

void send_acknowledge(const QueuePair& qp, FrameSink& sink, Syndrome syndrome, wire::Psn psn) {
  const wire::Headers headers{.opcode = Opcode::kAcknowledge,
                              .syndrome = syndrome,
                              .destination = qp.peer(),
                              .psn = psn,
                              .msn = qp.responder.msn};
  sink.commit(wire::write_response(sink.next(), qp.outer_headers, qp.service, headers, 0).frame_bytes);
}

[[gnu::noinline]] void send_selective_ack(Context& context, QueuePair& qp, FrameSink& sink) {
  ResponderState& state = qp.responder;
  const wire::SelectiveAck ack = state.held_requests != HeldPackets::Id::kNone
                                     ? context.held_packets.describe(state.held_requests)
                                     : wire::SelectiveAck{};
  const wire::Headers headers{.opcode = Opcode::kReadResponseOnly,
                              .syndrome = Syndrome::kSequenceError,
                              .destination = qp.peer(),
                              .psn = state.expected.previous(),
                              .msn = state.msn};
  const wire::Draft draft = wire::write_headers(sink.next(), qp.outer_headers, headers, ack.bytes());
  ack.write(draft.payload);
  sink.commit(draft.frame_bytes);
  state.selective_ack_owed = false;
}

wire::Psn psn_to_acknowledge(QueuePair& qp) {
  const bool duplicate = std::exchange(qp.responder.acknowledges_duplicate, false) && newest_has_response(qp);
  return duplicate ? qp.scratch->duplicate : qp.responder.expected.previous();
}

void send_owed(Context& context, QueuePair& qp, FrameSink& sink, Syndrome syndrome) {
  if (syndrome == Syndrome::kAck &&
      (qp.responder.selective_ack_owed || qp.responder.held_requests != HeldPackets::Id::kNone)) [[unlikely]] {
    return send_selective_ack(context, qp, sink);
  }
  send_acknowledge(qp, sink, syndrome, syndrome == Syndrome::kAck ? psn_to_acknowledge(qp) : qp.responder.expected);
  if (syndrome == Syndrome::kSequenceError) context.counters.sequence_naks_sent++;
  if (wire::is_rnr(syndrome)) context.counters.rnr_naks_sent++;
}

void end_connection(Context& context, QueuePair& qp, FrameSink& sink, PendingFault fault) {
  const FaultEffects effects = effects_of(fault.fault);
  if (effects.nak) {
    send_acknowledge(qp, sink, *effects.nak, fault.psn);
  } else if (qp.responder.owed) {
    send_acknowledge(qp, sink, Syndrome::kAck, psn_to_acknowledge(qp));  // the requests before it did succeed
  }
  enter_error(context, qp, Failure::kRequestRefused, static_cast<uint8_t>(fault.fault));
  if (effects.receive && qp.responder.has_receive) {
    fail_receive(context, qp, *effects.receive);
  } else {
    qp.raise(effects.event);
  }
}

// For a READ of memory that is copied: one system call fetches its bytes and those of the READs behind it.
[[gnu::noinline]] void read_ahead(Context& context, const QueuePair& qp, uint32_t packets) {
  boost::container::static_vector<CopyBatch::Stretch, CopyBatch::kMostStretches> stretches;
  const ResponderState& state = qp.responder;
  for (uint64_t count = state.replying; count != state.saved_count && stretches.size() < stretches.capacity();
       count++) {
    const SavedRequest& saved = qp.saved_at(count);
    if (saved.operation != wire::Operation::kRead || saved.sent != 0 || saved.packets != 1 || packets-- == 0) break;
    const keys::Grant grant = context.keys.check(qp.actor, saved.read);
    if (!grant || saved.read.length == 0) break;
    stretches.push_back({grant.backing, grant.offset, saved.read.length});
  }
  if (stretches.size() > 1) context.copy_batch.read_ahead({stretches.data(), stretches.size()});
}

// Returns false if the key of a READ no longer allows it (C10-59, C10-67).
bool send_response(Context& context, QueuePair& qp, FrameSink& sink, SavedRequest& saved, Opcode opcode) {
  const wire::Headers headers{.opcode = opcode,
                              .destination = qp.peer(),
                              .psn = saved.psn + saved.sent,
                              .msn = saved.msn,
                              .operand = saved.original};
  const uint64_t offset = uint64_t{saved.sent} << qp.mtu_shift();
  const uint32_t bytes =
      opcode == Opcode::kAtomicAcknowledge ? 0 : std::min<uint64_t>(saved.read.length - offset, qp.mtu());
  const wire::Draft draft = wire::write_response(sink.next(), qp.outer_headers, qp.service, headers, bytes);
  if (bytes == 0) {
    sink.commit(draft.frame_bytes);
  } else {
    qp.actor.pd = saved.pd;  // on XRC, later requests may have named SRQs of other PDs
    const keys::Grant grant = check_access(context, qp, keys::Action::kRemoteRead, saved.read);
    if (grant && saved.packets == 1 && grant.backing->mapped_at(grant.offset, bytes) == nullptr &&
        !context.copy_batch.has_read_ahead()) [[unlikely]] {
      read_ahead(context, qp, sink.room_for_small());
    }
    if (!grant || !check_copied(context, qp, keys::Action::kRemoteRead, saved.read,
                                commit_from(context, sink, draft, *grant.backing, grant.offset + offset, bytes,
                                            saved.read.length - offset))) {
      return false;
    }
  }
  saved.sent++;
  saved.answered |= info(opcode).has(wire::kLast);
  return true;
}

// The commonest responses get copies of send_response from which the compiler has removed the table look-ups.
[[gnu::flatten]] bool send_next_response(Context& context, QueuePair& qp, FrameSink& sink, SavedRequest& saved) {
  using enum Opcode;
  constexpr wire::OpcodeFamily kReadResponses{kReadResponseFirst, kReadResponseMiddle, kReadResponseLast,
                                              kReadResponseOnly};
  if (saved.operation == wire::Operation::kAtomic) return send_response(context, qp, sink, saved, kAtomicAcknowledge);
  if (saved.packets == 1) return send_response(context, qp, sink, saved, kReadResponseOnly);
  return send_response(context, qp, sink, saved,
                       kReadResponses.pick(saved.sent == saved.restart, saved.sent + 1 == saved.packets));
}

}  // namespace

Progress send_replies(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  ResponderState& state = qp.responder;
  if (qp.rate.notice_owed) [[unlikely]] {
    if (sink.room() == 0) return Progress::kBlocked;
    sink.commit(wire::write_congestion_notice(sink.next(), qp.outer_headers, qp.peer()));
    qp.rate.notice_owed = false;
    context.counters.cnps_sent++;
  }
  // Any reply would tell the peer that its send-with-invalidate is complete.
  Progress progress = release_held(context, qp);
  if (state.holds_completions() || qp.state() == IBV_QPS_ERR) return progress;

  while (state.replying != state.saved_count || state.rereads != 0) {
    const bool part = state.rereads != 0 && qp.reread_at(state.first_reread).of <= state.replying;
    SavedRequest& saved = part ? qp.reread_at(state.first_reread).part : qp.saved_at(state.replying);
    if (saved.sent == saved.packets) {
      state.replying++;
      continue;
    }
    if (quota-- == 0 || sink.room() == 0) return std::max(progress, Progress::kBlocked);
    progress = Progress::kMade;
    if (!send_next_response(context, qp, sink, saved)) {
      end_connection(context, qp, sink, {Fault::kAccess, saved.psn + saved.sent});
      return progress;
    }
    if (saved.sent != saved.packets) continue;
    if (part) [[unlikely]] {
      state.first_reread++;
      state.rereads--;
    } else {
      state.replying++;
    }
  }
  if (!state.fault && !state.owed) return progress;
  if (sink.room() == 0) return std::max(progress, Progress::kBlocked);
  if (state.fault) {
    end_connection(context, qp, sink, *state.fault);
  } else if (state.owed) {
    send_owed(context, qp, sink, *state.owed);
  }
  state.owed.reset();
  return Progress::kMade;
}

}  // namespace roced::transport
