#pragma once

#include <semaphore.h>

#include <functional>
#include <thread>

#include "daemon/worker/idle.h"
#include "daemon/worker/intake.h"
#include "ipc/yielder.h"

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
    Exchange& exchange;
    std::vector<net::LinkQueue> links;
    std::function<void(const keys::Event&)> on_refusal;  // called on the worker
  };

  // What only the worker's own thread may touch.
  struct State {
    transport::Context& context;
    Scheduler& scheduler;
    Sleeper& sleeper;
    const Intake& intake;
  };

  // Throws ipc::Error.
  explicit Worker(Setup setup);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Runs `command` on the worker, between bursts, and waits for it. The command must not throw.
  void call(const std::function<void(State)>& command);
  std::optional<unsigned> core() const { return core_; }

 private:
  void run();
  bool step();
  bool run_command();
  bool poll_doorbells();
  bool flush_links();
  void rest(transport::Time idle_for);
  bool has_work_in_hand() const;
  void stop();

  std::optional<unsigned> core_;
  Idle idle_;
  transport::Context context_;
  std::vector<net::LinkQueue> links_;
  Scheduler scheduler_;
  Intake intake_;
  Sleeper& sleeper_;
  ipc::Yielder yielder_;
  boost::lockfree::spsc_queue<const std::function<void(State)>*, boost::lockfree::capacity<1>> commands_;
  sem_t command_done_{};
  bool running_ = true;
  std::thread thread_;
};

}  // namespace roced::worker
