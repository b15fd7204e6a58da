#pragma once

#include <semaphore.h>

#include <functional>

#include "daemon/worker/idle.h"
#include "daemon/worker/restartable_thread.h"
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
    RestartableThread::Setup thread;
    Idle idle;
    keys::Table& keys;
    HandOffQueues& hand_off_queues;
    std::vector<net::LinkQueue> links;
    std::function<void(const keys::Event&)> on_refusal;  // both are called on the worker
    Scheduler::ManagementHandler on_management;
  };

  // What only the worker's own thread may touch.
  struct State {
    transport::Context& context;
    Scheduler& scheduler;
    Wakeup& wakeup;
    RxPath& rx_path;
    TxPath& tx_path;
  };

  // Throws ipc::Error.
  explicit Worker(Setup setup);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Runs `command` on the worker, between bursts, and waits for it. Work that was posted before has had a turn by then.
  // The command must not throw.
  void call(const std::function<void(State)>& command);
  std::optional<unsigned> core() const { return core_; }

 private:
  void run();
  [[gnu::noinline]] bool step();  // see RestartableThread
  bool poll_doorbells();
  [[gnu::noinline]] void rest(transport::Time idle_for);
  bool has_work_in_hand() const;
  transport::Time longest_sleep() const;

  std::optional<unsigned> core_;
  Idle idle_;
  transport::Context context_;
  std::vector<net::LinkQueue> links_;
  Scheduler scheduler_;
  RxPath rx_path_;
  TxPath tx_path_{context_, links_};
  Wakeup& wakeup_;
  ipc::SpinBackoff backoff_;
  boost::lockfree::spsc_queue<const std::function<void(State)>*, boost::lockfree::capacity<1>> commands_;
  sem_t command_done_{};
  bool running_ = true;
  std::optional<RestartableThread> thread_;
};

}  // namespace roced::worker
