// What follows from the jobs that a copy engine has done, or has failed to do.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// It is called for each QP that then needs a turn.
using WakeQp = std::function<void(QueuePair&)>;

// Sends the frames and writes the completions that were waiting for jobs, and lets waiting QPs into the rings. Gives
// kBlocked if a link had no room for any of those frames.
// With `chosen`, it serves only the queues that that picks.
using ChooseQueue = std::function<bool(const CopyQueue&)>;
Progress finish_copies(Runtime& runtime, const WakeQp& wake, const ChooseQueue* chosen = nullptr);
// For a context that is ending, and whose keys are dead. Jobs that are not done yet fail.
void close_queue(Runtime& runtime, CopyQueue& queue, const WakeQp& wake);
// Call once CopyQueues::next_deadline has come. Returns memory that may be zeroed.
std::span<uint8_t> free_idle_queue(Runtime& runtime);

// For a QP that is being reset or destroyed. Its jobs are still run, and the replies behind them are still sent.
void abandon_copies(Runtime& runtime, QueuePair& qp);
// Clears the QP's `copying` bits of the streams that have nothing under way.
void update_copying(QueuePair& qp);

}  // namespace roced::transport
