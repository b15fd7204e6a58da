// The requester's side of selective repeat: finding which packets are missing, and sending or asking for only those.
// Whatever this cannot mend is left to go-back-N, so a peer may drop what it has said that it holds.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

inline bool may_offer_selective_repeat(const Runtime& runtime, const QueuePair& qp) {
  return runtime.recovery.selective_repeat && runtime.recovery.probes && qp.service == wire::Service::kRc;
}

// The peer has executed the packets before `base`.
void note_missing_requests(Runtime& runtime, QueuePair& qp, uint64_t base, const wire::SelectiveAck& ack);
// For a response to packet `number` when an earlier response has not come: keeps it, or with null only notes that the
// responses up to it have been sent. Returns false if the QP must go back instead.
bool hold_response(Runtime& runtime, QueuePair& qp, uint64_t number, const wire::Packet* packet);
// Drops all that is held or known to be missing.
void forget_repairs(Runtime& runtime, QueuePair& qp);

inline bool has_repairs(const QueuePair& qp) {
  return qp.requester.has_request_holes || qp.requester.held_responses != HeldPackets::Id::kNone;
}
// Sends what is due, and has the QP woken for the rest.
Progress send_repairs(Runtime& runtime, QueuePair& qp, FrameSink& sink);

}  // namespace roced::transport
