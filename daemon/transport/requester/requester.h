// The requester turns work requests into packets.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Starts work and sends packets, at most `quota` of the two together.
Progress send_requests(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota);
// Sends one packet in flight again, out of turn, and returns the number after it, or its own if it must wait for a
// copy. A READ asks for nothing from `limit` on. If a local key no longer allows it, the work gets an error status.
uint64_t send_again(Runtime& runtime, QueuePair& qp, SendWork& work, FrameSink& sink, uint64_t number, uint64_t limit);

}  // namespace roced::transport
