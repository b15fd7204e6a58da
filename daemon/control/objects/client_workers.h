#pragma once

#include "daemon/control/worker_pool.h"

namespace roced::control {

// The workers that serve one context, and its doorbells at them. Only these can reach the context's keys, queues and
// addresses, so it waits for no other, and costs the others nothing.
//
// A worker must be included before any QP on it can use anything of this context's.
class ClientWorkers {
 public:
  using Command = WorkerPool::Command;

  // There is a doorbell for each worker of the pool. A descriptor that wakes each is appended to `fds`. Throws
  // ipc::Error.
  ClientWorkers(WorkerPool& pool, ipc::Doorbell* doorbells, std::vector<ipc::Fd>& fds);
  ClientWorkers(const ClientWorkers&) = delete;
  ClientWorkers& operator=(const ClientWorkers&) = delete;
  ~ClientWorkers();

  const WorkerPool& pool() const { return pool_; }

  // A worker stays included until the context ends.
  void include(uint32_t worker);
  // Due before another context's QPs can use this one's keys or queues. It does not wait, so any strand may call it.
  void include_all();
  // False if it is stalled, and was not included.
  bool try_include(uint32_t worker);
  // Whether the context's doorbell may activate that QP, whose worker must be included.
  void set_may_ring(wire::Qpn qpn, bool allowed);

  // As in WorkerPool, for the included workers.
  void on_each(const Command& command) const;
  keys::Ticket await_revocation() const { return pool_.await_revocation(included_); }
  // Calls `change` for a worker's own part of an object: on that worker if it is included, and otherwise here.
  void change_part(uint32_t worker, const std::function<void()>& change) const;

 private:
  Command start_polling(uint32_t worker);

  WorkerPool& pool_;
  ipc::Doorbell* doorbells_;
  WorkerSet included_;
  std::vector<ipc::Fd> wake_fds_;  // both by worker
  std::vector<std::unique_ptr<ipc::Doorbell::Slots>> own_slots_;
};

}  // namespace roced::control
