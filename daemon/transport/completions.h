// Writing a QP's completions, and flushing its queues once it is in error.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Stops the QP. Its work is flushed on its next turn.
void enter_error(Context& context, QueuePair& qp);

// Completes the oldest send. If a CQ overflows, here or below, the QP goes to ERR.
void complete_send(Context& context, QueuePair& qp, ibv_wc_status status);

// Completes the receive in use, once `ticket` has passed and every earlier receive has completed.
void complete_receive(Context& context, QueuePair& qp, ipc::Completion completion, bool solicited = false,
                      keys::Ticket ticket = keys::Ticket::kNone);
void fail_receive(Context& context, QueuePair& qp, ibv_wc_status status);
// Writes the held completions whose time has come.
Progress release_held(Context& context, QueuePair& qp);

// For a QP in ERR: flushes up to `quota` requests of each queue.
Progress flush(Context& context, QueuePair& qp, uint32_t quota);

}  // namespace roced::transport
