// Decides when a QP owes its peer a CNP. The replier sends it.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// For a packet that was marked on its way.
void note_congestion(Runtime& runtime, QueuePair& qp);
// For a packet that found a backlog in the worker's receive ring, on a connection that has lost some.
void note_overrun(Runtime& runtime, QueuePair& qp);

}  // namespace roced::transport
