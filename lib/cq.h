#pragma once

#include "lib/context.h"
#include "lib/spin_lock.h"

namespace roced::lib {

// With few cores, a program that spins on an empty CQ can keep the peer or the worker that would fill it from
// running. So it yields: soon if the last yield showed that the core is shared, and otherwise only rarely.
class Patience {
 public:
  void found_work() { empty_polls_ = 0; }
  bool ran_out() { return ++empty_polls_ % (crowded_.load(std::memory_order_relaxed) ? 16 : 4096) == 0; }
  // Call without the CQ's lock. Returns true now and then, when it is time to check that the daemon is still there.
  bool yield();

 private:
  uint32_t empty_polls_ = 0;
  std::atomic<uint32_t> yields_ = 0;
  std::atomic<bool> crowded_ = false;
};

struct Cq : ibv_cq {
  struct Lane {
    ipc::LaneView ring;
    uint32_t consumed = 0;
  };

  // Removes the completions of a QP that has been reset or destroyed, as hardware providers do.
  void purge(uint32_t qpn);

  SpinLock lock;
  ipc::Mapping memory;
  std::vector<Lane> lanes;
  uint32_t first_lane = 0;
  Patience patience;
  // Given to the program, which must acknowledge each before it destroys the CQ. Guarded by the context's mutex.
  uint32_t completion_events = 0, async_events = 0;
};

}  // namespace roced::lib
