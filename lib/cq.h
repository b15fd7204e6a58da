#pragma once

#include "ipc/yielder.h"
#include "lib/context.h"
#include "lib/spin_lock.h"

namespace roced::lib {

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
  uint32_t empty_polls = 0;  // in a row
  ipc::Yielder yielder;
  // Given to the program, which must acknowledge each before it destroys the CQ. Guarded by the context's mutex.
  uint32_t completion_events = 0, async_events = 0;
};

}  // namespace roced::lib
