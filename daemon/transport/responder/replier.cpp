#include "daemon/transport/responder/replier.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"

namespace roced::transport {
namespace {

using wire::Opcode;
using wire::Syndrome;

CopyFor acknowledgement(const QueuePair& qp) { return {Stream::kResponder, qp.responder.expected.value()}; }

// Both return false if the frame must wait.
bool send_acknowledge(Runtime& runtime, QueuePair& qp, FrameSink& sink, Syndrome syndrome, wire::Psn psn) {
  const wire::Headers headers{.opcode = Opcode::kAcknowledge,
                              .syndrome = syndrome,
                              .destination = qp.peer(),
                              .psn = psn,
                              .msn = qp.responder.msn,
                              .prefix = qp.service};
  const wire::Draft draft = wire::write_headers(sink.next(), qp.outer_headers, headers, 0);
  return commit_frame(runtime, qp, acknowledgement(qp), sink, draft) == Copy::kStarted;
}

[[gnu::noinline]] bool send_selective_ack(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  ResponderState& state = qp.responder;
  const wire::SelectiveAck ack = state.held_requests != HeldPackets::Id::kNone
                                     ? runtime.held_packets.describe(state.held_requests)
                                     : wire::SelectiveAck{};
  const wire::Headers headers{.opcode = Opcode::kReadResponseOnly,
                              .syndrome = Syndrome::kSequenceError,
                              .destination = qp.peer(),
                              .psn = state.expected.previous(),
                              .msn = state.msn};
  const wire::Draft draft = wire::write_headers(sink.next(), qp.outer_headers, headers, ack.bytes());
  std::array<uint8_t, wire::kMaxPayload> payload;
  ack.write(payload.data());
  if (commit_frame(runtime, qp, acknowledgement(qp), sink, draft, {payload.data(), ack.bytes()}) != Copy::kStarted)
    return false;
  state.selective_ack_owed = false;
  return true;
}

wire::Psn psn_to_acknowledge(const QueuePair& qp) {
  const bool duplicate = qp.responder.acknowledges_duplicate && newest_has_response(qp);
  return duplicate ? qp.scratch->recovery.duplicate : qp.responder.expected.previous();
}

bool send_owed(Runtime& runtime, QueuePair& qp, FrameSink& sink, Syndrome syndrome) {
  if (syndrome == Syndrome::kAck &&
      (qp.responder.selective_ack_owed || qp.responder.held_requests != HeldPackets::Id::kNone)) [[unlikely]] {
    return send_selective_ack(runtime, qp, sink);
  }
  if (!send_acknowledge(runtime, qp, sink, syndrome,
                        syndrome == Syndrome::kAck ? psn_to_acknowledge(qp) : qp.responder.expected)) {
    return false;
  }
  if (syndrome == Syndrome::kAck) qp.responder.acknowledges_duplicate = false;
  if (syndrome == Syndrome::kSequenceError) runtime.count(&ProtocolCounts::sequence_naks_sent, qp.link);
  if (wire::is_rnr(syndrome)) runtime.count(&ProtocolCounts::rnr_naks_sent, qp.link);
  return true;
}

// An earlier copy may yet fail, and then that is the fault to report. So this returns false until all are done.
[[gnu::noinline]] bool end_connection(Runtime& runtime, QueuePair& qp, FrameSink& sink, PendingFault fault) {
  if (!await_copies(qp, Stream::kResponder)) return false;
  const FaultEffects effects = effects_of(fault.fault);
  if (effects.nak) {
    send_acknowledge(runtime, qp, sink, *effects.nak, fault.psn);
  } else if (qp.responder.owed) {
    send_acknowledge(runtime, qp, sink, Syndrome::kAck, psn_to_acknowledge(qp));  // the requests before it did succeed
  }
  enter_error(runtime, qp, Failure::kRequestRefused, static_cast<uint8_t>(fault.fault));
  release_held(runtime, qp);
  if (fault.in_completion) return true;
  if (effects.receive && qp.responder.has_receive) {
    fail_receive(runtime, qp, *effects.receive);
  } else {
    qp.raise(effects.event);
  }
  return true;
}

[[gnu::noinline]] void keep_response(Runtime& runtime, QueuePair& qp, wire::Psn psn, uint64_t place,
                                     std::span<const uint8_t> payload) {
  KeptResponses::Slot& slot =
      runtime.kept_responses.claim(qp.scratch->history.reading, qp.number, psn, place, runtime.now);
  slot.awaited = qp.stream(Stream::kResponder).submitted;
  if (!qp.has_pending_copies(Stream::kResponder)) KeptResponses::fill(slot, payload);
}

[[gnu::always_inline]] inline wire::Draft write_response(const QueuePair& qp, FrameSink& sink,
                                                         const SavedRequest& saved, Opcode opcode, uint32_t index,
                                                         uint32_t bytes) {
  const wire::Draft draft = wire::begin_headers(sink.next(), qp.outer_headers, opcode, bytes);
  wire::finish_headers(draft,
                       {.opcode = opcode,
                        .reading = bytes != 0 ? qp.scratch->history.reading.number : uint8_t{0},
                        .destination = qp.peer(),
                        .psn = saved.psn + index,
                        .msn = saved.msn,
                        .operand = opcode == Opcode::kAtomicAcknowledge ? saved.original : 0,
                        .prefix = qp.service},
                       bytes);
  return draft;
}

uint32_t bytes_in(const QueuePair& qp, const SavedRequest& saved, Opcode opcode, uint32_t index) {
  if (opcode == Opcode::kAtomicAcknowledge || saved.length == 0) return 0;
  return info(opcode).has(wire::kLast) ? saved.length - (index << qp.mtu_shift()) : qp.mtu();
}

// Sends the response packet with that index, whatever its memory and history. A READ that has bytes needs their grant.
[[gnu::noinline]] Copy send_response(Runtime& runtime, QueuePair& qp, FrameSink& sink, const SavedRequest& saved,
                                     Opcode opcode, keys::Grant grant) {
  const uint32_t index = saved.sent, bytes = bytes_in(qp, saved, opcode, index);
  const wire::Psn psn = saved.psn + index;
  const CopyFor packet{Stream::kResponder, psn.value()};
  Reading& reading = qp.scratch->history.reading;
  const uint64_t place = saved.place + index;
  std::span<const uint8_t> kept;
  if (bytes != 0 && place < reading.next)
    kept = runtime.kept_responses.find(reading, qp.number, psn, place, bytes, qp.responder.expected.since(psn));
  const wire::Draft draft = write_response(qp, sink, saved, opcode, index, bytes);
  if (bytes == 0 || !kept.empty()) return commit_behind_copies(runtime, qp, packet, sink, draft, kept);
  const uint32_t offset = index << qp.mtu_shift();
  if (qp.is_copying(Stream::kResponder) || !commit_at_hand(sink, draft, at_hand(grant, offset, bytes), bytes, true)) {
    const Granted from{*grant.backing, grant.offset + offset, keys::Action::kRemoteRead, saved.key, saved.address};
    if (const Copy copy = gather_one(runtime, qp, packet, sink, draft, from, bytes); copy != Copy::kStarted)
      return copy;
  }
  reading.next = place + 1;
  if (reading.keep_for != 0) keep_response(runtime, qp, psn, place, {draft.payload, bytes});
  return Copy::kStarted;
}

// The same by the short way, for a packet that has never been sent. Returns false if the long one must be taken.
[[gnu::always_inline]] inline bool send_response_at_hand(QueuePair& qp, FrameSink& sink, const SavedRequest& saved,
                                                         Opcode opcode, uint32_t index, const keys::Grant& grant) {
  if (qp.is_copying(Stream::kResponder)) return false;
  if (opcode == Opcode::kAtomicAcknowledge) {
    sink.commit(write_response(qp, sink, saved, opcode, 0, 0).frame_bytes);
    return true;
  }
  const uint32_t bytes = bytes_in(qp, saved, opcode, index);
  if (bytes == 0 || qp.scratch->history.reading.keep_for != 0) return false;
  const AtHand source = at_hand(grant, index << qp.mtu_shift(), bytes);
  if (!source || !commit_at_hand(sink, write_response(qp, sink, saved, opcode, index, bytes), source, bytes, true))
    return false;
  qp.scratch->history.reading.next = saved.place + index + 1;
  return true;
}

// It fails if the key no longer allows the READ (C10-59, C10-67), even where the bytes have been kept.
Copy send_next_response(Runtime& runtime, QueuePair& qp, FrameSink& sink, SavedRequest& saved) {
  using enum Opcode;
  constexpr wire::OpcodeFamily kReadResponses{kReadResponseFirst, kReadResponseMiddle, kReadResponseLast,
                                              kReadResponseOnly};
  if (saved.running) [[unlikely]]
    return Copy::kWait;
  keys::Grant grant{keys::Refusal::kOutOfRange};  // with no bytes, there is none
  if (saved.length != 0) {
    qp.actor.pd = saved.pd;  // on XRC, later requests may have named SRQs of other PDs
    keys::Access access = saved.read();
    grant = check_access(runtime, qp, keys::Action::kRemoteRead, access);
    if (!grant) return Copy::kFailed;
  }
  const bool last = saved.sent + 1 == saved.packets;
  const Opcode opcode = saved.operation == wire::Operation::kAtomic
                            ? kAtomicAcknowledge
                            : kReadResponses.pick(saved.sent == saved.restart, last);
  if (opcode != kReadResponseMiddle || saved.place + saved.sent < qp.scratch->history.reading.next ||
      !send_response_at_hand(qp, sink, saved, kReadResponseMiddle, saved.sent, grant)) {
    if (const Copy copy = send_response(runtime, qp, sink, saved, opcode, grant); copy != Copy::kStarted) return copy;
  }
  saved.sent++;
  saved.answered |= last;
  return Copy::kStarted;
}

[[gnu::noinline]] bool answer_the_long_way(Runtime& runtime, QueuePair& qp, SavedRequest& saved) {
  FrameSink& sink = *runtime.sinks[qp.link];
  const uint32_t frames = sink.filled, bytes = sink.bytes;
  const Copy copy = send_next_response(runtime, qp, sink, saved);
  if (copy == Copy::kFailed) refuse_from(qp, {.fault = Fault::kAccess, .psn = saved.psn});
  if (copy != Copy::kStarted) return false;
  qp.counters.sent.add(sink.filled - frames, sink.bytes - bytes);
  qp.responder.replying++;
  return true;
}

bool owes_responses(const ResponderState& state) { return state.replying != state.saved_count || state.rereads != 0; }

Progress blocked(QueuePair& qp, Progress progress) {
  qp.pending |= kReplies;
  return std::max(progress, Progress::kBlocked);
}

[[gnu::flatten, gnu::noinline]] Progress send_responses(Runtime& runtime, QueuePair& qp, FrameSink& sink,
                                                        uint32_t quota) {
  ResponderState& state = qp.responder;
  Progress progress = Progress::kIdle;
  while (owes_responses(state)) {
    const bool part = state.rereads != 0 && qp.reread_at(state.first_reread).of <= state.replying;
    SavedRequest& saved = part ? qp.reread_at(state.first_reread).part : qp.saved_at(state.replying);
    while (saved.sent != saved.packets) {
      if (quota-- == 0 || !sink.has_room()) return blocked(qp, progress);
      const Copy copy = send_next_response(runtime, qp, sink, saved);
      if (copy == Copy::kWait) return progress;
      progress = Progress::kMade;
      if (copy == Copy::kFailed) [[unlikely]] {
        refuse_from(qp, {.fault = Fault::kAccess, .psn = saved.psn + saved.sent});
        return progress;
      }
    }
    if (part) [[unlikely]] {
      state.first_reread++;
      state.rereads--;
    } else {
      state.replying++;
    }
  }
  return progress;
}

[[gnu::noinline]] void send_cnp(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  sink.commit(wire::write_cnp(sink.next(), qp.outer_headers, qp.peer()));
  qp.responder.cnp_owed = false;
  runtime.count(&ProtocolCounts::cnps_sent, qp.link);
}

}  // namespace

[[gnu::noinline]] void refuse_from(QueuePair& qp, const PendingFault& fault) {
  ResponderState& state = qp.responder;
  const auto ends_before = [&](const SavedRequest& saved) {
    const uint32_t distance = fault.psn.since(saved.psn);
    return distance >= saved.packets && distance <= wire::Psn::kHalfRange;
  };
  while (state.saved_count != state.replying && !ends_before(qp.saved_at(state.saved_count - 1))) state.saved_count--;
  state.rereads = 0;
  state.fault = fault;
  qp.pending |= kReplies;
}

bool answer_at_once(Runtime& runtime, QueuePair& qp, SavedRequest& saved, wire::Operation operation,
                    const keys::Grant& grant) {
  ResponderState& state = qp.responder;
  FrameSink& sink = *runtime.sinks[qp.link];
  if (saved.packets != 1 || state.rereads != 0 || state.revoking || sink.contended || !sink.has_room() ||
      qp.rate.is_paced()) [[unlikely]]
    return false;
  const Opcode opcode = operation == wire::Operation::kAtomic ? Opcode::kAtomicAcknowledge : Opcode::kReadResponseOnly;
  if (!send_response_at_hand(qp, sink, saved, opcode, 0, grant)) [[unlikely]]
    return answer_the_long_way(runtime, qp, saved);
  qp.counters.sent.add(1, sink.length(sink.filled - 1));
  saved.sent = 1;
  saved.answered = true;
  state.replying++;
  return true;
}

Progress send_replies(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  ResponderState& state = qp.responder;
  Progress progress = Progress::kIdle;
  if (state.cnp_owed) [[unlikely]] {
    if (!sink.has_room()) return blocked(qp, progress);
    send_cnp(runtime, qp, sink);
  }
  if (state.holds_completions()) [[unlikely]]
    progress = release_held(runtime, qp);
  // Any reply would tell the peer that its send-with-invalidate is complete.
  if (state.revoking || qp.state() == IBV_QPS_ERR) [[unlikely]]
    return progress == Progress::kIdle ? progress : blocked(qp, progress);
  if (owes_responses(state)) {
    progress = std::max(progress, send_responses(runtime, qp, sink, quota));
    if (owes_responses(state)) return progress;
  }
  if (!state.fault && !state.owed) return progress;
  if (!sink.has_room()) return blocked(qp, progress);
  if (state.fault ? !end_connection(runtime, qp, sink, *state.fault) : !send_owed(runtime, qp, sink, *state.owed))
    return progress;
  state.owed.reset();
  return Progress::kMade;
}

}  // namespace roced::transport
