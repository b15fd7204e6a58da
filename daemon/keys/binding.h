// The rules for the key operations that workers perform. None takes a lock, waits or allocates, and a refused one
// changes nothing.
#pragma once

#include <span>

#include "daemon/keys/table.h"
#include "ipc/work.h"

namespace roced::keys {

struct Outcome {
  Refusal refusal = Refusal::kNone;
  // Nothing was done, because another worker is not finished with the entry. Call again later.
  bool retry = false;
  // Success may be reported only once this has passed.
  Ticket ticket = Ticket::kNone;
  Generation made = Generation::kNever;  // the mapping of a bind or fast registration
  // Set if it is the source region, and not the target, that is at fault: what was asked of it.
  std::optional<Access> source = std::nullopt;
};

struct Bind {
  uint32_t window;  // its index
  Key new_key;      // only the tag counts, unless the table is strict
  Key region;
  uint64_t address, length;
  uint32_t access;
};

struct FastRegister {
  uint32_t region;  // its index
  Key new_key;
  uint64_t iova;
  uint32_t access;
  std::span<const ipc::Sge> segments;
};

enum class Origin { kLocal, kRemote };

Outcome bind(Table& table, const Actor& actor, const Bind& request);
Outcome fast_register(Table& table, const Actor& actor, uint32_t worker, const FastRegister& request);
// Never asks for a retry.
Outcome invalidate(Table& table, const Actor& actor, Key key, Origin origin);
// Ends that mapping of a window or fast region, if it still has it and no window lies in it. Returns whether it did.
// Take a ticket afterwards.
bool withdraw(Table& table, uint32_t index, Generation made);

}  // namespace roced::keys
