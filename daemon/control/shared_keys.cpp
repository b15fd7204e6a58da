#include "daemon/control/shared_keys.h"

#include "daemon/keys/explain.h"

namespace roced::control {

// The control thread reports its refusals as one more thread after the workers.
SharedKeys::SharedKeys(uint32_t workers, bool strict)
    : table(workers, keys::random_secret(), strict),
      refusal_log(workers + 1),
      events(table, refusal_log.listener(workers)) {}

std::vector<keys::Event> SharedKeys::history(uint32_t index, const WorkerPool& workers) const {
  std::vector<keys::Event> found;
  found.reserve((workers.size() + 1) * keys::Journal::kDepth);
  events.journal().collect(index, found);
  for (uint32_t number = 0; number < workers.size(); number++)
    workers.try_call(number, [&](WorkerState state) { state.runtime.key_events.journal().collect(index, found); });
  keys::put_in_order(found);
  return found;
}

}  // namespace roced::control
