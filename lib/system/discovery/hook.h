// This library is preloaded into every program under `roce run`, shells included, so it uses nothing but libc, and
// nothing on the way to an ordinary path allocates or takes a lock.
#pragma once

#include <array>

#include "lib/system/interpose.h"

namespace roced::discovery {

using PathBuffer = std::array<char, 512>;

// Writes the name of a file in the daemon's device tree. Returns false if there is no daemon, or no room.
bool tree_path(const char* name, PathBuffer& out);

}  // namespace roced::discovery
