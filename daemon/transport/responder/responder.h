// The responder checks and executes incoming requests. It leaves their answers to the replier.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "daemon/wire/parse.h"

namespace roced::transport {

// Returns false if the packet must wait for a copy, and be given again.
bool receive_request(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);
// One that does the same for the RC packets with that opcode.
PacketHandler request_handler(wire::Opcode opcode);
// Executes requests that were held, as far as their turn has come. Returns whether more may be ready.
bool take_held_requests(Runtime& runtime, QueuePair& qp, uint32_t most);
// For UC, where a message that cannot be taken is dropped, and the next one starts afresh. It returns as the first
// does.
bool receive_unacknowledged(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
