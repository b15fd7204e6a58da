// The completer takes responses, recovers from loss, and completes send work in order.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

void receive_response(Context& context, QueuePair& qp, const wire::Packet& packet);

// Call once the requester's deadline has come.
void expire_deadline(Context& context, QueuePair& qp);

// Completes the work at the head of the queue that is finished. Work that failed takes the QP to ERR, but only
// once everything before it has completed (C9-209).
Progress retire(Context& context, QueuePair& qp);

inline Time ack_timeout(const QueuePair& qp) { return Time(4096LL << qp.attributes.timeout); }

inline Time ack_deadline(const Context& context, const QueuePair& qp) {
  return qp.attributes.timeout == 0 ? kNever : context.now + ack_timeout(qp);
}

}  // namespace roced::transport
