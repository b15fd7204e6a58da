#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// The queue's first entry has failed. Its QP has meanwhile gone on as if it would succeed, so this cancels the entries
// that follow from it, and leaves the QP as an access error at that packet would have. The QP then needs a turn.
void fail_copy(Runtime& runtime, CopyQueue& queue);

}  // namespace roced::transport
