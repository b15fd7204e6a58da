// Binds, fast registrations and invalidations on behalf of a QP, with their record.
#pragma once

#include "daemon/keys/binding.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

keys::Outcome run_bind(Context& context, const QueuePair& qp, const ipc::SendWqe& wqe);
keys::Outcome run_fast_register(Context& context, const QueuePair& qp, const ipc::SendWqe& wqe);
// `action` is one of the three invalidations that a QP can cause.
keys::Outcome run_invalidate(Context& context, const QueuePair& qp, keys::Action action, keys::Key key);

}  // namespace roced::transport
