// UD: each message is one packet, with an address of its own.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Sends at most `quota` requests, on whichever of the device's links each needs.
Progress send_datagrams(Runtime& runtime, QueuePair& qp, uint32_t quota);

// Returns false if the packet must wait for a copy, and be given again.
bool receive_datagram(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
