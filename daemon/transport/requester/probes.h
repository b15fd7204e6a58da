// Asking a silent peer what it has. LossProbe decides when.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Call once the QP's loss probe is due.
Progress send_probe(Runtime& runtime, QueuePair& qp, FrameSink& sink);
// Call when the QP owes its peer an offer of selective repeat.
Progress send_offer(Runtime& runtime, QueuePair& qp, FrameSink& sink);

}  // namespace roced::transport
