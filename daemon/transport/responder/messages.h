// Executing the packets of SENDs and WRITEs.
#pragma once

#include "daemon/transport/responder/verdict.h"

namespace roced::transport {

// The packet has the expected PSN, and fits the message so far.
Verdict execute_send(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode);
Verdict execute_write(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, wire::OpcodeInfo opcode);

}  // namespace roced::transport
