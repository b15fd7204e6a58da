// Writing a QP's completions, and flushing its queues once it is in error.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Stops the QP. Its work is flushed on its next turn.
void enter_error(Runtime& runtime, QueuePair& qp, Failure::Cause cause, uint8_t detail = 0);

// The same, as a fault that no work request caused.
void raise_fatal(Runtime& runtime, QueuePair& qp, Failure::Cause cause = Failure::kInjected);

inline bool is_signaled(const QueuePair& qp, const SendWork& work) {
  return qp.signal_all || (work.wqe.flags & IBV_SEND_SIGNALED) != 0;
}
// Writes a send's completion, once its slot is free. If a CQ overflows, here or below, the QP goes to ERR.
void report_success(Runtime& runtime, QueuePair& qp, const SendWork& work);
// Completes the oldest send with an error. That takes an RC QP to ERR, and others to SQE.
[[gnu::noinline]] void fail_send(Runtime& runtime, QueuePair& qp, ibv_wc_status status);

// A receive can be taken only while there is room to hold its completion.
inline bool holds_most_completions(const QueuePair& qp) {
  return qp.responder.held - qp.responder.released == Scratch::held_room(qp.shape);
}

// Makes the next receive the one in use, unless there is none or it holds fewer than `least` bytes.
inline bool take_receive(QueuePair& qp, uint32_t least = 0) {
  ResponderState& state = qp.responder;
  const std::span room(qp.scratch->message.receive_buffers.data(), qp.shape.receive_sges);
  if (qp.srq == nullptr) return state.has_receive = qp.receives().take(room, least, qp.receive());
  return state.has_receive = !holds_most_completions(qp) && qp.srq->take(room, least, qp.receive());
}

// Completes the receive in use, once its copies are done, `ticket` has passed, and every earlier receive has completed.
void complete_receive(Runtime& runtime, QueuePair& qp, ipc::Completion completion, bool solicited = false,
                      keys::Ticket ticket = keys::Ticket::kNone);
void fail_receive(Runtime& runtime, QueuePair& qp, ibv_wc_status status);
// Writes the held completions whose time has come.
Progress release_held(Runtime& runtime, QueuePair& qp);

// For a QP in ERR or SQE: flushes up to `quota` requests of each queue that has stopped.
Progress flush(Runtime& runtime, QueuePair& qp, uint32_t quota);

}  // namespace roced::transport
