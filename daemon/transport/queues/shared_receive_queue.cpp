#include "daemon/transport/queues/shared_receive_queue.h"

#include <utility>

namespace roced::transport {

bool SharedReceiveQueue::take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work) {
  const Ring& ring = rings_[current_.load(std::memory_order_acquire)];
  uint32_t index = taken_.load(std::memory_order_acquire);
  bool well_formed = true;
  for (;;) {
    const bool ready = ipc::is_ready(ring.at(index), index);
    if (ready) well_formed = copy_receive(ring, index, room, work);
    if (ready && !work.is_too_small_for(least)) {
      if (taken_.compare_exchange_strong(index, index + 1, std::memory_order_acq_rel)) break;
    } else if (const uint32_t seen = std::exchange(index, taken_.load(std::memory_order_acquire)); seen == index) {
      return false;  // otherwise another worker took that entry, and the client may have written over it
    }
  }
  ring.header->completed.fetch_add(1, std::memory_order_release);

  // Fewer than `limit` are left if the entry that far on has yet to be posted.
  uint32_t limit = limit_.load(std::memory_order_relaxed);
  if (limit != 0 && !ipc::is_ready(ring.at(index + limit), index + limit) && limit_.compare_exchange_strong(limit, 0)) {
    events_.raise({IBV_EVENT_SRQ_LIMIT_REACHED, handle_});
  }
  if (!well_formed && !failed_.exchange(true)) events_.raise({IBV_EVENT_SRQ_ERR, handle_});
  if (failed_.load(std::memory_order_relaxed)) work.refusal = IBV_WC_LOC_PROT_ERR;
  return true;
}

bool SharedReceiveQueue::move_to(const Ring& ring, uint32_t posted) {
  const uint32_t first = taken_, now = current_;
  if (posted - first > ring.depth) return false;
  ipc::copy_entries(rings_[now], ring, first, posted, ring.stride);
  rings_[1 - now] = ring;
  current_.store(1 - now, std::memory_order_release);
  return true;
}

}  // namespace roced::transport
