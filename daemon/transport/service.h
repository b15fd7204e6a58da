// The two ways into the protocol: a packet arrives for a QP, or the QP gets a turn.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Returns false if the packet was not for this connection. Otherwise the QP needs a turn.
bool deliver(Context& context, QueuePair& qp, uint32_t link, const wire::Packet& packet);

// Does whatever the QP can do now, sending at most about `quota` packets.
Progress take_turn(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);

}  // namespace roced::transport
