// ROCED_STRICT_QUEUES, or --queue-rules: as on a NIC, a request keeps its slot until its completion, or a later one of
// its queue, is polled.
#pragma once

#include "lib/objects/cq.h"
#include "lib/objects/qp.h"

namespace roced::lib {

// Throws ipc::Error if the variable has a value that is not known.
bool wants_strict_queues(const Context& context);

// For a new QP. Its SRQ becomes strict too.
void make_strict(Qp& qp);
// For any QP that has been reset, or destroyed, once its completions have been purged.
void free_all_slots(Qp& qp);
void forget_strict(Qp& qp);

// For a completion that leaves the CQ, whose lock is held.
void free_slots(Cq& cq, const ipc::Completion& completion);

}  // namespace roced::lib
