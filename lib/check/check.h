// `roce --check`, as the verbs see it. Each of these does nothing unless the context is being checked.
#pragma once

#include "lib/objects/cq.h"
#include "lib/objects/qp.h"
#include "lib/objects/regions.h"
#include "lib/objects/srq.h"

namespace roced::lib::check {

// For a new context, which is checked if the environment asks for that. Throws ipc::Error.
void watch(Context& context);
// For new objects. `wanted` is what the program asked for, which becomes the exact depth.
void watch(Qp& qp, const ibv_qp_cap& wanted);
// These two are due again after a resize, with the object's lock held.
void watch(Srq& srq, uint32_t wanted);
void watch(Cq& cq, uint32_t wanted);
// Gives an ordinary region an lkey that is not its rkey. It is due again for a new range, before the old one ends.
void watch(Mr& region);

// The program has been given an asynchronous event, and may count on the completions that came before it.
void note_event(Context& context);

}  // namespace roced::lib::check
