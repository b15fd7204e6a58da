#pragma once

#include "daemon/state/image.h"
#include "daemon/transport/event_sink.h"
#include "daemon/transport/queues/work_queues.h"

namespace roced::transport {

// The workers' side of an SRQ. A worker copies the next entry and then claims it by a compare-and-swap, so no worker
// waits for another, and a slot is free as soon as it is claimed.
class SharedReceiveQueue {
 public:
  using Ring = ipc::QueueView<ipc::ReceiveWqe>;

  SharedReceiveQueue(const Ring& ring, keys::PdId pd, uint32_t handle, EventSink& events)
      : rings_{ring, ring}, pd_(pd), handle_(handle), events_(events) {}

  keys::PdId pd() const { return pd_; }
  // As ReceiveQueue::take, for any worker. After one malformed entry the SRQ is in error, and all are malformed.
  bool take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work);

  // The rest is for the control thread.
  uint32_t limit() const { return limit_; }
  void arm(uint32_t limit) { limit_ = limit; }
  // Goes over to a zeroed ring with the same header, or returns false if the entries below `posted` do not fit.
  // Workers may read the old ring until each has finished its burst; wait for that before calling this again.
  bool move_to(const Ring& ring, uint32_t posted);
  // No worker may be running.
  void carry(state::Image& image) {
    taken_ = image.pass(taken_.load());
    limit_ = image.pass(limit_.load());
    failed_ = image.pass(failed_.load());
  }

 private:
  std::array<Ring, 2> rings_;
  std::atomic<uint32_t> current_ = 0, limit_ = 0;
  std::atomic<bool> failed_ = false;
  keys::PdId pd_;
  uint32_t handle_;
  EventSink& events_;
  alignas(ipc::kIsolated) std::atomic<uint32_t> taken_ = 0;
};

}  // namespace roced::transport
