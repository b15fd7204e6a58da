// Binds, fast registrations and invalidations on behalf of a QP, with their record.
#pragma once

#include "daemon/keys/binding.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Whether a request is a local invalidate that cannot start yet. It waits for the earlier requests that name its key,
// since they may be sent again, and with a fence for all of them.
[[gnu::noinline]] bool waits_for_users_of_key(const QueuePair& qp, const ipc::SendWqe& wqe);
// A bind, fast registration or local invalidate from the send queue.
keys::Outcome run_key_work(Context& context, const QueuePair& qp, const ipc::SendWqe& wqe);
// `action` is one of the three invalidations that a QP can cause.
[[gnu::noinline]] keys::Outcome run_invalidate(Context& context, const QueuePair& qp, keys::Action action,
                                               keys::Key key);

}  // namespace roced::transport
