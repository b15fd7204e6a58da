// The responder checks and executes incoming requests. It sends nothing itself, but notes what the replier owes.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

void receive_request(Context& context, QueuePair& qp, const wire::Packet& packet);
// The same for as many of the first frames of a run as need nothing unusual. Returns how many that was.
size_t receive_requests(Context& context, QueuePair& qp, const wire::Packet& model, wire::Run frames);
// For UC, where a message that cannot be taken is dropped, and the next one starts afresh.
void receive_unacknowledged(Context& context, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
