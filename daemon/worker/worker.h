#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <functional>
#include <optional>

#include "daemon/worker/command_queue.h"
#include "daemon/worker/idle.h"
#include "daemon/worker/load_meter.h"
#include "daemon/worker/outbox.h"
#include "daemon/worker/rx_path.h"
#include "daemon/worker/tx_path.h"
#include "ipc/support/spin_backoff.h"

namespace roced::worker {

inline transport::Time clock_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

// A thread that owns some QPs and one queue of every link. Its public functions are for the control thread.
class Worker {
 public:
  struct Setup {
    uint32_t number;
    std::optional<unsigned> core;
    Idle idle;
    keys::Table& keys;
    HandOffQueues& hand_off_queues;
    std::vector<net::LinkQueue> links;
    std::function<void(const keys::Event&)> on_refusal;  // both are called on the worker
    Receiver::ManagementHandler on_management;
  };

  // What only the worker's own thread may touch.
  struct State {
    transport::Runtime& runtime;
    Scheduler& scheduler;
    Outbox& outbox;
    Wakeup& wakeup;
    RxPath& rx_path;
    TxPath& tx_path;
  };

  using Command = CommandQueue<State>::Command;

  struct Posted {
    uint64_t number;
    bool found_awake;
  };

  // The worker calls `after_command` each time that it has run one. Throws ipc::Error.
  Worker(Setup setup, std::function<void()> after_command);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Has the worker run `command` between bursts, once work that was posted before has had a turn. It must not throw.
  Posted post(Command command);
  // Once this command has run, the thread stands still until `release`, which is due even if it has not.
  Posted hold();
  // For a worker that stands still. Until `release` the control thread acts in its place, and runs its commands at
  // once.
  void borrow() { borrowed_ = true; }
  State borrowed_state();
  // Moves the frames that are in the daemon one step on, and starts no new work. Returns whether any moved.
  bool drain();
  void release();

  const CommandQueue<State>& commands() const { return commands_; }
  std::optional<unsigned> core() const { return core_; }
  double load() const { return load_meter_.read(clock_now()); }

 private:
  State state() { return {runtime_, scheduler_, outbox_, wakeup_, rx_path_, tx_path_}; }
  void start_thread();
  void run();
  [[gnu::noinline]] bool step();
  bool poll_doorbells();
  [[gnu::noinline]] void rest(transport::Time idle_for);
  bool has_work_in_hand() const;
  transport::Time longest_sleep() const;

  std::optional<unsigned> core_;
  Idle idle_;
  transport::Runtime runtime_;
  std::vector<net::LinkQueue> links_;
  Scheduler scheduler_;
  Receiver receiver_;
  Outbox outbox_{runtime_};
  RxPath rx_path_;
  TxPath tx_path_;
  Wakeup& wakeup_;
  ipc::SpinBackoff backoff_;
  LoadMeter load_meter_;
  CommandQueue<State> commands_;
  std::function<void()> after_command_;
  bool running_ = true, must_hold_ = false;
  bool borrowed_ = false;  // the control thread's
  sem_t released_{};
  pthread_t thread_{};
};

}  // namespace roced::worker
