// The rules for the key operations that the control thread performs.
//
// After change_region or close, take a ticket and let it pass before reporting success or freeing the old backing.
#pragma once

#include "daemon/keys/table.h"

namespace roced::keys {

// Whether a region may have these ibv_access_flags over this range of addresses.
Refusal check_region(uint32_t access, uint64_t iova, uint64_t length);

// The span of a region whose arguments passed check_region.
Span region_span(uint32_t access, uint64_t iova, const memory::Backing& backing);

// Gives an entry of Kind::kRegion its first mapping, or a new one under the same key.
Refusal change_region(Entry& entry, PdId pd, const Span& span);

// Kills the key and unlinks the entry; a window or fast region releases its sources. Refused while it has dependents.
Refusal close(Table& table, Entry& entry);

inline Key key_of(const Entry& entry) { return {entry.index, entry.load().tag()}; }

}  // namespace roced::keys
