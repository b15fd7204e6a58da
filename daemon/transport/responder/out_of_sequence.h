// Requests that do not have the expected PSN: duplicates, and those that come after a gap.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

[[gnu::noinline]] void take_unexpected(Runtime& runtime, QueuePair& qp, wire::Packet packet);
// Due when the packet that a sequence NAK asked for has been executed.
[[gnu::noinline]] void time_nak(const Runtime& runtime, const QueuePair& qp);

// While a sequence NAK has gone unanswered, `repeat_nak` is due in each turn.
inline bool may_repeat_nak(const QueuePair& qp) { return qp.responder.naks_left > 1 && !qp.responder.fault; }
void repeat_nak(Runtime& runtime, QueuePair& qp);

}  // namespace roced::transport
