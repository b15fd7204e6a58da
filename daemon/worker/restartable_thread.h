#pragma once

#include <semaphore.h>

#include <functional>
#include <optional>
#include <thread>

#include "daemon/memory/client_process.h"
#include "daemon/transport/context.h"
#include "daemon/worker/fiber.h"

namespace roced::worker {

// The thread under a worker's loop, replaced when a client's memory holds it up.
//
// A transfer on the copied path waits for the client's page faults, and cannot be interrupted. So the loop runs on a
// stack of its own, and steps down to the thread's stack for each transfer. If a watcher finds the thread there,
// blocked or busy, for too long, it marks the client as timed out and has a new thread resume the loop, to which the
// transfer has simply failed. The old thread keeps the buffers that its system call names. When that returns, it
// touches nothing and ends.
class RestartableThread : memory::TransferRunner {
 public:
  struct Setup {
    std::optional<unsigned> core;
    // How long one client's transfers may take, in all, in one pass of the loop; those of one untrusted user's clients
    // may take twice that. Zero is no limit.
    transport::Time timeout;
    // An eventfd, written when a client times out and when a stuck call returns.
    std::shared_ptr<const ipc::Fd> alarm;
  };

  // Starts `loop`, which must keep no address of a thread's variable from one pass to the next. Throws ipc::Error.
  RestartableThread(Setup setup, transport::Context& context, std::function<void()> loop);
  RestartableThread(const RestartableThread&) = delete;
  RestartableThread& operator=(const RestartableThread&) = delete;
  // The loop must be about to return.
  virtual ~RestartableThread();

 private:
  struct ThreadState;

  size_t run(const memory::Transfer& transfer) override;
  size_t step_down(const memory::Transfer& transfer);
  // Returns 0 or an errno.
  int start_thread();
  void thread_main(ThreadState& state);
  void watch();
  void await_transfers(uint64_t last_call);
  void abandon_thread(uint64_t call, memory::ClientProcess* client, bool whole_user);

  const Setup setup_;
  transport::Context& context_;

  // For whichever thread runs the loop.
  Fiber loop_;
  const memory::Transfer* transfer_ = nullptr;
  size_t pieces_moved_ = 0;
  std::optional<unsigned> lcore_;

  std::shared_ptr<ThreadState> state_;
  pthread_t thread_{};
  std::thread watcher_;
  std::atomic<bool> watching_ = false, stopping_ = false;
  sem_t wanted_{};  // wakes the watcher
};

}  // namespace roced::worker
