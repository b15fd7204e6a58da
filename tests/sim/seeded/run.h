#pragma once

#include "tests/sim/seeded/arena.h"

namespace roced::seeded {

// Runs one seed, which alone decides all that happens. Throws a Violation if a rule is broken.
void run_seed(uint64_t seed, Arena& arena, Tally& tally, bool tracing);

}  // namespace roced::seeded
