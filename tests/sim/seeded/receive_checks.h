#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

void check_receive_completion(World& world, End& end, const ipc::Completion& completion);

}  // namespace roced::seeded
