// The two ways into the protocol: a packet arrives for a QP, or the QP gets a turn.
#pragma once

#include "daemon/transport/completer.h"
#include "daemon/transport/frame_sink.h"
#include "daemon/transport/responder.h"

namespace roced::transport {

// Returns false if the packet was not for this connection. Otherwise the QP needs a turn.
bool deliver(Context& context, QueuePair& qp, uint32_t link, const wire::Packet& packet);

// The rest of `deliver`, for an RC packet that is known to pass its checks.
inline void deliver_to_connection(Context& context, QueuePair& qp, const wire::Packet& packet) {
  info(packet.opcode).is_response() ? receive_response(context, qp, packet) : receive_request(context, qp, packet);
}

// Does whatever the QP can do now, sending at most about `quota` packets.
Progress take_turn(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);

// Gives back to the system the pages of scratch memory that a QP with nothing under way does not need.
void release_scratch(QueuePair& qp);

}  // namespace roced::transport
