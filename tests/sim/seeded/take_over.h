#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

// Saves the workers' progress, wipes all that a new daemon would not have, and loads it again.
void take_over(World& world);

}  // namespace roced::seeded
