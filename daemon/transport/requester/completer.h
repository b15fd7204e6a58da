// The completer takes responses, recovers from loss, and completes send work in order.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

// Returns false if the packet must wait for a copy, and be given again.
bool receive_response(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

// One that does the same for the RC packets with that opcode.
PacketHandler response_handler(wire::Opcode opcode);
// Does what the responses so far have left for later. It is due before the QP sends anything.
void settle_responses(Runtime& runtime, QueuePair& qp);

// Takes responses that were held, as far as their turn has come. Returns whether more may be ready.
bool take_held_responses(Runtime& runtime, QueuePair& qp, uint32_t most);

// The started work that a packet belongs to. There must be one.
SendWork& work_of(const QueuePair& qp, uint64_t number);

// Makes ready to send everything in flight again.
void go_back(Runtime& runtime, QueuePair& qp);
// The same as a retry, unless the QP has gone back already and had no answer since.
void recover(Runtime& runtime, QueuePair& qp);

// The peer has had a packet before `end`.
inline void time_round_trip(Runtime& runtime, QueuePair& qp, uint64_t end) {
  if (const Time sample = qp.requester.probe.on_arrival(runtime.now, end); sample != Time{})
    qp.share.peer->window.on_round_trip(runtime.now, sample);
}

// Tells the peer's window how many packets a reliable QP has on the path.
inline void update_share(Runtime& runtime, QueuePair& qp) {
  const RequesterState& state = qp.requester;
  const uint64_t sent = state.next - state.unacknowledged;
  uint32_t arrived = state.held_by_peer;
  if (state.held_responses != HeldPackets::Id::kNone) arrived += runtime.held_packets.held(state.held_responses);
  qp.share.charge(sent - std::min<uint64_t>(arrived, sent) + qp.share.reserved);
}

// Whether the peer's silence may be due to this end: requests have yet to leave, or responses to be taken.
inline bool waits_for_engine(const QueuePair& qp) {
  return (qp.is_copying(Stream::kSources) && qp.stream(Stream::kSources).is_active()) ||
         (qp.is_copying(Stream::kResults) && qp.stream(Stream::kResults).is_waiting());
}

// Call once the requester's deadline has come.
void expire_deadline(Runtime& runtime, QueuePair& qp);

// Completes the work at the head of the queue that is finished. Work that failed takes the QP to ERR, but only
// once everything before it has completed (C9-209).
Progress retire(Runtime& runtime, QueuePair& qp);

inline Time ack_timeout(const QueuePair& qp) { return Time(4096LL << qp.attributes.timeout); }

inline Time ack_deadline(const Runtime& runtime, const QueuePair& qp) {
  return qp.attributes.timeout == 0 ? kNever : runtime.now + ack_timeout(qp);
}

inline LossProbe::Times probe_times(const Runtime& runtime, const QueuePair& qp) {
  const bool probes = runtime.recovery.probes && qp.attributes.timeout != 0;
  return {runtime.now, qp.share.peer->window.round_trip(), probes ? ack_timeout(qp) : kNever};
}

}  // namespace roced::transport
