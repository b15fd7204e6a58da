// The requester turns work requests into packets.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// No request is sent more than this many packets ahead of the oldest unacknowledged one.
constexpr uint64_t kSendWindow = 256;

// Starts work and sends packets, at most `quota` of the two together.
Progress send_requests(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota);

}  // namespace roced::transport
