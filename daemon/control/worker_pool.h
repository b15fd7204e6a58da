#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "daemon/control/strands.h"
#include "daemon/state/image.h"
#include "daemon/worker/worker.h"

namespace roced::control {

using WorkerSet = std::bitset<ipc::kMaxWorkers>;
using WorkerState = worker::Worker::State;

// The workers, as the control thread reaches them. Whatever waits here lets other strands run: see strands.h.
//
// A command runs on its worker between bursts, after all earlier commands, and once work that was posted before it has
// had a turn. It must not throw.
class WorkerPool {
 public:
  using SetupFor = std::function<worker::Worker::Setup(uint32_t number, worker::HandOffQueues& queues)>;
  using Command = worker::Worker::Command;

  // A worker that has left a command waiting for this long is stalled.
  static constexpr transport::Time kStalledAfter = std::chrono::seconds(1);

  // A worker's counters at one moment.
  struct Snapshot {
    transport::Time time{};
    transport::Counters counters;
    keys::RefusalCounts refused{};
    uint64_t handed_off = 0, steered = 0;
  };

  // Starts the workers, which all use `keys`. Throws ipc::Error.
  WorkerPool(uint32_t count, keys::Table& keys, Strands& strands, const SetupFor& setup_for);

  uint32_t size() const { return workers_.size(); }
  const worker::Worker& operator[](uint32_t number) const { return *workers_[number]; }
  uint32_t owner_of(wire::Qpn qpn) const { return hand_off_queues_.owners(qpn); }
  void set_owner(wire::Qpn qpn, uint32_t worker) { hand_off_queues_.owners.set(qpn, worker); }
  // A context has a lane for each worker that the daemon had when it was opened.
  uint32_t worker_of(uint32_t lane) const { return lane % size(); }
  // An eventfd by which a client can wake that worker.
  void add_wake_fd(uint32_t number, const ipc::Fd& fd) { hand_off_queues_.wakeup(number).add_wake_fd(fd); }
  void remove_wake_fd(uint32_t number, const ipc::Fd& fd) { hand_off_queues_.wakeup(number).remove_wake_fd(fd); }
  bool is_stalled(uint32_t number) const { return worker::clock_now() >= stalled_from(number); }

  // Does not wait, so the command must own all that it uses.
  void post(uint32_t number, Command command) const { workers_[number]->post(std::move(command)); }

  // These wait for as long as it takes.
  void call(uint32_t number, const Command& command) const;
  // One worker after another.
  void on_each(const Command& command) const;
  // Returns once none of those workers can move a byte through any key that was revoked before the call.
  keys::Ticket await_revocation(WorkerSet among = WorkerSet().set()) const;

  // Returns once `condition` holds, or false at the deadline. `soon` says that a worker that is awake will make it
  // hold.
  bool await(const std::function<bool()>& condition, bool soon, transport::Time deadline = transport::kNever) const;
  // For any thread, after it has made such a condition hold.
  void notify() const { strands_.notify(); }

  // These do not wait for a stalled worker.
  // False if the worker is stalled, and then the command never runs.
  bool try_call(uint32_t number, const Command& command) const;
  // Posts to all at once. A stalled worker runs it when it goes on.
  void broadcast(const Command& command) const;
  // For a stalled worker, the last that it gave.
  Snapshot snapshot(uint32_t number) const;

  // Stops all workers, and brings every frame in the daemon to its end. Until `release`, this thread runs their
  // commands. Throws ipc::Error, and stops none, if one is stalled.
  void hold();
  WorkerState held(uint32_t number) const { return workers_[number]->borrowed_state(); }
  void carry_counters(state::Image& image) const;
  // `pause` is how long the QPs have stood still.
  void release(transport::Time pause);

 private:
  transport::Time stalled_from(uint32_t number) const;
  bool await(uint32_t number, worker::Worker::Posted command, transport::Time deadline = transport::kNever) const;

  keys::Table& keys_;
  Strands& strands_;
  worker::HandOffQueues hand_off_queues_;
  mutable std::vector<Snapshot> snapshots_;
  mutable uint32_t waits_without_spin_ = 0;
  std::vector<std::unique_ptr<worker::Worker>> workers_;  // last, so that they stop first
};

}  // namespace roced::control
