#pragma once

#include <map>

#include "ipc/support/spin_backoff.h"
#include "lib/objects/context.h"
#include "lib/objects/spin_lock.h"

namespace roced::lib {

struct Channel : ibv_comp_channel {
  uint32_t handle = 0;
  ipc::Fd socket;
  EventReader events;
};

struct Qp;

// ibv_cq_ex begins with the fields of ibv_cq.
struct Cq : ibv_cq_ex {
  struct Lane {
    ipc::LaneView ring;
    uint32_t consumed = 0;
  };

  static Cq& of(ibv_cq* cq) { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }
  static Cq& of(ibv_cq_ex* cq) { return *static_cast<Cq*>(cq); }
  ipc::CqHeader& shared() const { return *reinterpret_cast<ipc::CqHeader*>(header.get()); }
  ibv_cq* plain() { return ibv_cq_ex_to_cq(this); }

  // Removes the completions of a QP that has been reset or destroyed, as most hardware providers do.
  void purge(uint32_t qpn, bool destroyed);

  SpinLock lock;
  Block header, memory;
  std::vector<Lane> lanes;
  std::map<uint32_t, Qp*> strict_qps;  // by number; see strict_queues.h
  uint32_t first_lane = 0;
  uint32_t empty_polls = 0;            // in a row
  std::atomic<int64_t> last_look = 0;  // for the daemon, on a coarse clock
  ipc::SpinBackoff backoff;
  ipc::Completion current{};        // of ibv_start_poll and ibv_next_poll
  std::atomic<uint32_t> users = 0;  // work queues; counted here too, since the daemon may have gone
  // Given to the program, which must acknowledge each before it destroys the CQ. Guarded by the context's mutex.
  uint32_t completion_events = 0, async_events = 0;
  std::unique_ptr<CqWatcher> watcher;
  std::atomic<pthread_t> iterating{};  // with a watcher: who is between ibv_start_poll and ibv_end_poll
};

// Fills in the functions that poll.
void install_polling(Context& context);
void install_polling(Cq& cq);

}  // namespace roced::lib
