// A short cut through the requester for what most messages are: new, small, and in one buffer of mapped memory.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Starts and sends up to `quota` such requests, and returns how many. It stops, with nothing changed, at a request that
// needs anything more, even an error.
uint32_t send_small_requests(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);

}  // namespace roced::transport
