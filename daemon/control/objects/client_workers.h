#pragma once

#include "daemon/control/worker_pool.h"

namespace roced::control {

// The workers that serve one context, and its doorbells at them. Only these can reach the context's keys, queues and
// addresses, so it waits for no other, and costs the others nothing.
//
// A lane must be included before any QP in it can use anything of this context's.
class ClientWorkers {
 public:
  using Command = WorkerPool::Command;

  // There is a doorbell for each lane. A descriptor that wakes the worker of each is appended to `fds`. Throws
  // ipc::Error.
  ClientWorkers(WorkerPool& pool, uint32_t lanes, ipc::Doorbell* doorbells, std::vector<ipc::Fd>& fds);
  // Loads what `save` has saved.
  ClientWorkers(WorkerPool& pool, ipc::Doorbell* doorbells, state::Image& image);
  ClientWorkers(const ClientWorkers&) = delete;
  ClientWorkers& operator=(const ClientWorkers&) = delete;
  ~ClientWorkers();

  const WorkerPool& pool() const { return pool_; }
  uint32_t lanes() const { return own_slots_.size(); }

  // A lane stays included until the context ends.
  void include(uint32_t lane);
  // Due before another context's QPs can use this one's keys or queues. It does not wait, so any strand may call it.
  void include_all();
  // False if its worker is stalled, and was not included.
  bool try_include(uint32_t lane);
  // Whether the context's doorbell may activate that QP, whose lane must be included.
  void set_may_ring(wire::Qpn qpn, uint32_t lane, bool allowed);

  // As in WorkerPool, for the included workers.
  void on_each(const Command& command) const;
  void on_each_lane(const std::function<void(WorkerState, uint32_t lane)>& command) const;
  keys::Ticket await_revocation() const { return pool_.await_revocation(included_); }
  // Calls `change` for a lane's own part of an object: on its worker if it is included, and otherwise here.
  void change_part(uint32_t lane, const std::function<void()>& change) const;

  void save(state::Image& image) const { image.put(wake_fds_, included_lanes_); }

 private:
  Command start_polling(uint32_t lane);

  WorkerPool& pool_;
  ipc::Doorbell* doorbells_;
  WorkerSet included_, included_lanes_;
  std::vector<ipc::Fd> wake_fds_;  // both by lane
  std::vector<std::unique_ptr<ipc::Doorbell::Slots>> own_slots_;
};

}  // namespace roced::control
