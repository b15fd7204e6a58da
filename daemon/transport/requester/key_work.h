// Binds, fast registrations and invalidations on behalf of a QP, with their record.
#pragma once

#include "daemon/keys/binding.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Whether a request on a key cannot start yet. A local invalidate waits for the earlier requests that name its key,
// since they may be sent again, and with a fence for all of them.
[[gnu::noinline]] bool waits_for_earlier_work(const QueuePair& qp, const ipc::SendWqe& wqe);
// A bind, fast registration or local invalidate from the send queue.
keys::Outcome run_key_work(Runtime& runtime, const QueuePair& qp, const ipc::SendWqe& wqe);
// `action` is one of the three invalidations that a QP can cause.
[[gnu::noinline]] keys::Outcome run_invalidate(Runtime& runtime, const QueuePair& qp, keys::Action action,
                                               keys::Key key);

// For a QP in ERR. Binds and fast registrations run ahead of the requests before them, so those that are about to be
// flushed are taken back. Returns false until no byte can move through their keys.
bool withdraw_flushed_keys(Runtime& runtime, QueuePair& qp);

}  // namespace roced::transport
