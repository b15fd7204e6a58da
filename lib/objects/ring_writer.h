#pragma once

#include <sys/eventfd.h>

#include <memory>

#include "ipc/rings.h"
#include "lib/objects/spin_lock.h"
#include "lib/objects/watchers.h"

namespace roced::lib {

// How a QP tells a worker that is not polling it about new work.
struct QpDoorbell {
  ipc::Doorbell* doorbell = nullptr;
  int wake_fd = -1;
  uint32_t slot = 0;

  [[gnu::noinline]] void ring() const {
    if (doorbell != nullptr && doorbell->ring(slot)) eventfd_write(wake_fd, 1);
  }
};

// The producer's side of a work queue. Requests are staged in their slots, and the worker sees none until commit.
template <class Wqe>
class RingWriter {
 public:
  SpinLock lock;  // the caller holds it for everything below

  // An SRQ has no doorbell: a worker looks at it only when a packet needs a receive.
  void attach(ipc::QueueView<Wqe> ring, QpDoorbell qp_doorbell = {}) {
    ring_ = ring;
    depth_ = ring.depth;
    qp_doorbell_ = qp_doorbell;
  }

  uint32_t depth() const { return depth_; }
  void limit_depth(uint32_t depth) { depth_ = std::min(depth, depth_); }
  uint32_t posted() const { return posted_; }
  uint32_t staged() const { return staged_; }
  uint32_t completed() const { return ring_.header->completed.load(std::memory_order_acquire); }

  // From now on a slot is free only once it is below `polled`, which whoever polls the queue's completions moves on.
  void hold_slots_until_polled() {
    if (!std::exchange(holds_slots_, true)) polled = freed_ = completed();
  }
  // These two need no lock. The ring must be a QP's own, which never moves.
  const ipc::QueueView<Wqe>& ring() const { return ring_; }
  std::atomic<uint32_t> polled = 0;

  // The next slot, or null if the queue is full.
  Wqe* stage() {
    if (staged_ - freed_ >= depth_ && staged_ - look_for_freed() >= depth_) [[unlikely]] {
      if (watcher) watcher->refuse_post();
      return nullptr;
    }
    // The worker last read that slot; owning its line by the time we get there keeps our stores flowing.
    ipc::prefetch_for_write(&ring_.at(staged_ + kPrefetchDistance));
    return &ring_.at(staged_++);
  }
  Wqe& at(uint32_t index) const { return ring_.at(index); }
  void unstage_from(uint32_t index) { staged_ = index; }

  void commit() {
    if (posted_ == staged_) return;
    const uint32_t first = std::exchange(posted_, staged_);
    if (watcher) [[unlikely]]
      return watcher->post(first, posted_);
    publish(first, posted_);
  }
  // For a QP's own ring this needs no lock.
  void publish(uint32_t first, uint32_t end) const {
    for (; first != end; first++) ipc::publish(ring_.at(first), first);
#if defined(__x86_64__)
    // A worker polls on after it sets `unwatched`, and here stores leave in order and without waiting for a reason.
    std::atomic_signal_fence(std::memory_order_seq_cst);
#else
    ipc::full_fence();
#endif
    std::atomic<uint32_t>& unwatched = ring_.header->unwatched;
    if (unwatched.load(std::memory_order_relaxed) != 0 && unwatched.exchange(0) != 0) qp_doorbell_.ring();
  }

 private:
  static constexpr uint32_t kPrefetchDistance = 8;

  uint32_t look_for_freed() { return freed_ = holds_slots_ ? polled.load(std::memory_order_acquire) : completed(); }

  ipc::QueueView<Wqe> ring_{};
  QpDoorbell qp_doorbell_;
  uint32_t depth_ = 0, posted_ = 0, staged_ = 0, freed_ = 0;
  bool holds_slots_ = false;

 public:
  std::unique_ptr<QueueWatcher> watcher;  // last, so that it ends first
};

}  // namespace roced::lib
