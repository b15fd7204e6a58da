// The requester turns work requests into packets.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Starts work and sends packets, at most `quota` of the two together.
Progress send_requests(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);
// Call once the QP's loss probe is due.
Progress send_probe(Context& context, QueuePair& qp, FrameSink& sink);

}  // namespace roced::transport
