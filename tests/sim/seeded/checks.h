// Judges every completion and event as it appears, and the memory at the end. A broken rule throws a Violation.
#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

// Takes what the worker has written to the CQs, and all events.
void check_reports(World& world, uint32_t worker);
// For a QP whose send queue has emptied: whatever has had no completion succeeded unsignaled.
void check_send_queue_empty(World& world, End& end);
// For when nothing more can arrive from the QP.
void check_session_over(World& world, End& end);
// For when every session is over.
void check_run_over(World& world);

// Accounts for what has reached the work's target, which must not change again.
void settle(World& world, Work& work);

}  // namespace roced::seeded
