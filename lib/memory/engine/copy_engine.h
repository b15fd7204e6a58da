#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "ipc/connection.h"
#include "ipc/support/mapping.h"
#include "lib/memory/engine/engine_task.h"

namespace roced::lib {

// One context's copy engine, as the library drives it. Its task starts with the first region that needs it.
// Thread-safe. In a forked child only `stop` and the destructor may be called, and they leave the parent's task alone.
class CopyEngine {
 public:
  // What it needs of its context.
  struct Ties {
    ipc::Connection* daemon;
    std::function<std::shared_ptr<uint8_t>(const ipc::Block&)> map;
    std::shared_ptr<uint8_t> doorbells;
    std::vector<int> wake_fds;  // for each worker
  };

  CopyEngine() = default;
  CopyEngine(const CopyEngine&) = delete;
  CopyEngine& operator=(const CopyEngine&) = delete;
  ~CopyEngine();

  void tie(Ties ties) { ties_ = std::move(ties); }
  // Due before the first region. The engine must then be given all memory.
  void run_jobs_by(std::unique_ptr<JobRunner> runner) { runner_ = std::move(runner); }
  bool has_runner() const { return runner_ != nullptr; }
  ipc::Connection& daemon() const { return *ties_.daemon; }

  // Lets jobs reach a region, and returns the number by which they do, which is never 0. Throws ipc::Error.
  uint32_t add(const EngineRegion& region);
  // Afterwards the engine no longer looks at the region.
  void remove(uint32_t number);
  // Returns once the engine acts on all earlier changes to its regions. It takes no lock, and does not allocate.
  void synchronise() const;
  // For when the daemon has let go of the context, or has gone. Afterwards no job runs.
  void stop();

  // Counts the threads that are about to call `synchronise`, and do not own the engine. The destructor waits for them.
  std::atomic<uint32_t> visitors = 0;

 private:
  void start();
  void await_end(EngineTask& task) const;

  Ties ties_;
  const pid_t process_ = getpid();
  std::unique_ptr<JobRunner> runner_;
  std::mutex mutex_;
  std::shared_ptr<uint8_t> rings_;
  ipc::Mapping memory_;
  std::atomic<EngineTask*> task_ = nullptr;
  std::atomic<pid_t> unreaped_ = 0;
  std::vector<std::unique_ptr<EngineTask::Chunk>> chunks_;
  std::vector<uint32_t> unused_numbers_;
  uint32_t last_number_ = 0;
};

}  // namespace roced::lib
