// Alone in this file so that the tests can link a daemon without the revocation wait, and show that they notice.
#include "daemon/keys/quiescence.h"

namespace roced::keys {

bool Quiescence::passed(Ticket ticket, uint32_t self) const {
  for (uint32_t worker = 0; worker < workers_; worker++) {
    if (worker != self && !passed_by(ticket, worker)) return false;
  }
  return true;
}

bool Quiescence::passed_by(Ticket ticket, uint32_t worker) const {
  return Ticket{seen_[worker].epoch.load(std::memory_order_acquire)} >= ticket;
}

bool OldestAccess::passed(Ticket ticket) const { return announced_.load(std::memory_order_acquire) >= ticket; }

}  // namespace roced::keys
