// Key events and refusals in words.
#pragma once

#include <span>
#include <string>

#include "daemon/keys/journal.h"

namespace roced::keys {

std::string_view name(Kind kind);
std::string_view name(Action action);
// As in "local_write,remote_read", or "none".
std::string rights_text(uint32_t rights);
// As in "3 ms".
std::string duration_text(std::chrono::nanoseconds duration);

// The reason on its own, for a refusal that has no history to draw on.
std::string_view reason_text(Refusal refusal);

// One sentence. `history` holds the events of the same index, oldest first; a refusal is traced to its cause there.
std::string describe(const Event& event, std::span<const Event> history);

// Orders the events of one index, from all threads' journals, oldest first.
void put_in_order(std::span<Event> history);

}  // namespace roced::keys
