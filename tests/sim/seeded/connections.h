// The clients' management of QP states: connecting, pausing, recovering and closing.
#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

void add_connection(World& world, Service service);
// Pauses the QP, or puts it in error.
void disturb(World& world, End& end);
// Takes the QP a step towards RTS, if it is elsewhere. A connection that has failed is closed and made again.
void look_after(World& world, End& end);

void begin_closing(World& world, End& end);
// Whether all that was posted has left the QP's queues.
bool is_closed(End& end);

}  // namespace roced::seeded
