// The responder checks and executes incoming requests. It sends nothing itself, but notes what the replier owes.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

// Returns false if the packet must wait for a copy, and be given again.
bool receive_request(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);
// While a sequence NAK has gone unanswered, `repeat_nak` is due in each turn.
inline bool may_repeat_nak(const QueuePair& qp) { return qp.responder.naks_left > 1 && !qp.responder.fault; }
void repeat_nak(Runtime& runtime, QueuePair& qp);
// Executes requests that were held, as far as their turn has come. Returns whether more may be ready.
bool take_held_requests(Runtime& runtime, QueuePair& qp, uint32_t most);
// For UC, where a message that cannot be taken is dropped, and the next one starts afresh. It returns as the first
// does.
bool receive_unacknowledged(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
