#pragma once

#include <memory>
#include <vector>

#include "daemon/worker/worker.h"

namespace roced::control {

using WorkerState = worker::Worker::State;

// The workers, as the control thread reaches them.
class WorkerPool {
 public:
  using SetupFor = std::function<worker::Worker::Setup(uint32_t number, worker::HandOffQueues& queues)>;

  // Starts the workers, which all use `keys`. Throws ipc::Error.
  WorkerPool(uint32_t count, keys::Table& keys, const SetupFor& setup_for);

  uint32_t size() const { return workers_.size(); }
  worker::Worker& operator[](uint32_t number) const { return *workers_[number]; }
  uint32_t owner_of(wire::Qpn qpn) const { return hand_off_queues_.owner_of(qpn); }
  // A new descriptor by which a client can wake that worker.
  ipc::Fd open_wake_fd(uint32_t number) { return hand_off_queues_.wakeup(number).open_wake_fd(); }

  // Runs `command` on one worker after another.
  void on_each(const std::function<void(WorkerState)>& command) const;
  // Returns once no worker can move a byte through any key that was revoked before the call.
  void await_revocation() const;

 private:
  keys::Table& keys_;
  worker::HandOffQueues hand_off_queues_;
  std::vector<std::unique_ptr<worker::Worker>> workers_;  // last, so that they stop first
};

}  // namespace roced::control
