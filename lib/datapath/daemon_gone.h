// What the library does in the daemon's place once that has gone.
#pragma once

#include "lib/objects/cq.h"

namespace roced::lib {

// Asks the kernel whether the daemon has gone, and tells the user the first time that it has.
bool check_daemon_gone(Context& context);

// For a context whose daemon has gone: completes the work that is left for this CQ with IBV_WC_WR_FLUSH_ERR, as far as
// it has room. Returns whether it then has anything to poll.
bool flush_into(Context& context, Cq& cq);

// For a channel that the daemon has closed: an armed CQ of its that has work to flush, now disarmed, or null.
Cq* take_last_event(Context& context, const ibv_comp_channel& channel);

}  // namespace roced::lib
