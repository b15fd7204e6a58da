// Executing READs, atomics and FLUSHes. Each is answered by a response of its own, and not by an ACK.
#pragma once

#include "daemon/transport/responder/verdict.h"

namespace roced::transport {

// The packet has the expected PSN. A response of one packet is sent at once, unless something must go before it.
Verdict execute_saved(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::Operation operation);

}  // namespace roced::transport
