// Takes all clients from one daemon to the next, in two steps. Failures throw ipc::Error.
//
// The *outline* is all that only the control thread changes: which objects there are, and their memory and descriptors.
// It is most of the work, and is carried while traffic goes on. The *progress* is what workers change.
//
// No strand may have a job from the first step until the end. A daemon that loads changes nothing that a client can see
// until `go_on`, provided that its workers are held, and that it runs no destructor if it fails.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::control {

// It leaves out captures, which end, and the connection `but`.
void carry_outline(state::Image& image, const Daemon& daemon, int but = -1);
// Enough for all but very deep queues.
size_t room_for_progress(const Daemon& daemon);
// The workers must be held.
void carry_progress(state::Image& image, const Daemon& daemon);
// For the daemon that has loaded, once the other has let go.
void go_on(const Daemon& daemon, transport::Time pause);

}  // namespace roced::control
