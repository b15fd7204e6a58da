// Packets that have come while their stream cannot take another copy. They wait in order, in the worker's Backlogs.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Without room, the packet is lost.
[[gnu::noinline]] void keep_waiting_packet(Runtime& runtime, QueuePair& qp, Stream role, const wire::Packet& packet);
void drop_waiting_packets(Runtime& runtime, QueuePair& qp, Stream role);

// For a request that comes to a reliable QP whose replies wait for a copy engine. If they have waited for so long that
// the peer may soon give up, this answers with an RNR NAK, as a NIC does during a page fault, and returns true. The
// packet must then be dropped.
bool refuse_if_stalled(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

}  // namespace roced::transport
