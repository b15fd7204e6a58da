#pragma once

#include "daemon/keys/table.h"

namespace roced::keys {

// What an entry maps, and under which tag and generation. Loading an entry makes it a dependent of its sources, which
// must be in the table. Regions must have been loaded, and the rest may come in any order.

// Workers do not change a region, so they may be running.
void carry_region(state::Image& image, Entry& region, const memory::Backing& backing);
void carry_window_or_fast_region(state::Image& image, const Table& table, Entry& entry);

}  // namespace roced::keys
