// The responder checks and executes incoming requests. It sends nothing itself, but notes what the replier owes.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

void receive_request(Context& context, QueuePair& qp, const wire::Packet& packet);
// For UC, where a message that cannot be taken is dropped, and the next one starts afresh.
void receive_unacknowledged(Context& context, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
