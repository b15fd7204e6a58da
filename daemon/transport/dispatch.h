// The two ways into the protocol: a packet arrives for a QP, or the QP gets a turn.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/responder/responder.h"

namespace roced::transport {

// Returns false if the packet was not for this connection. Otherwise the QP needs a turn.
bool deliver(Context& context, QueuePair& qp, uint32_t link, const wire::Packet& packet);

// For intact frames that repeat the headers of an RC packet that `deliver` has just taken. It overwrites `packet`.
// Returns how many it took, which is all of them unless the QP is in ERR.
size_t deliver_run(Context& context, QueuePair& qp, wire::Packet& packet, wire::Run frames);

// Does whatever the QP can do now, sending at most about `quota` packets.
Progress take_turn(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);

// The part of a QP's scratch memory whose contents no longer matter. It is empty while anything is under way.
std::span<uint8_t> spare_scratch(const QueuePair& qp);

}  // namespace roced::transport
