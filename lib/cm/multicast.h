#pragma once

#include "lib/cm/id.h"

namespace roced::rdmacm {

// Fills in the event of a join and attaches the id's QP. Returns false if the program has left the group since.
// Call these with the session's mutex held.
bool finish_join(Id& id, const ipc::CmNextEvent& next, rdma_cm_event& event);
void detach(const Id& id, const Membership& membership);

}  // namespace roced::rdmacm
