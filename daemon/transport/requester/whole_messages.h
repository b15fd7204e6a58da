// A short cut through the requester for new RC requests of one packet, inline or in one buffer, in any mix.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Starts and sends up to `most` such requests, and returns how many. It stops, with nothing changed, at a request that
// needs anything more, even an error. All started work must have been sent.
[[gnu::noinline]] uint32_t send_whole_messages(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t most);

}  // namespace roced::transport
