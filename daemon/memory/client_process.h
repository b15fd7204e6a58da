#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "daemon/memory/atomic_locks.h"
#include "daemon/memory/scatter_rings.h"
#include "ipc/support/fd.h"

namespace roced::memory {

// Shared by the clients of one user whom the daemon does not trust, so that they cannot take turns to hold up a worker.
struct ClientUser {
  std::atomic<bool> timed_out = false;  // with all those clients
};

// What the system calls that reach one client's memory need, and how they have fared. A call that is stuck shares in
// owning it, so it may outlive the client.
class ClientProcess : public std::enable_shared_from_this<ClientProcess> {
 public:
  ClientProcess(ipc::Fd memory_file, ipc::Fd maps_file) : memory(std::move(memory_file)), maps(std::move(maps_file)) {}

  // A worker has given up waiting for a call. No later one is made.
  void mark_timed_out() {
    stuck_calls_++;
    stop_transfers();
  }
  // Whether a call may be made. If not, the handler has run.
  bool admits_call() {
    if (user && user->timed_out && !timed_out_) stop_transfers();
    return !timed_out_;
  }
  void stuck_call_returned() { stuck_calls_--; }
  // `handler` runs on any thread, before that worker goes on. It may be empty.
  void on_timed_out(std::function<void()> handler) {
    const std::lock_guard lock(mutex_);
    on_timed_out_ = std::move(handler);
  }

  bool has_timed_out() const { return timed_out_ || (user && user->timed_out); }
  // While this holds, bytes may yet land in the client's memory.
  bool has_stuck_calls() const { return stuck_calls_ != 0; }

  const ipc::Fd memory, maps;
  std::atomic<pid_t> pid = 0;            // if set, it is tried before the descriptor
  std::atomic<bool> has_exited = false;  // as far as a call by that id has shown
  uint64_t guard_page = 0;
  std::shared_ptr<ClientUser> user;     // or null
  std::function<void()> on_torn_write;  // runs on a worker, and may be empty
  // For its private memory; shared with the process's other contexts.
  std::shared_ptr<AtomicLocks> atomic_locks = std::make_shared<AtomicLocks>();
  ScatterRings scatter_rings{*this};

 private:
  void stop_transfers() {
    const std::lock_guard lock(mutex_);
    if (on_timed_out_ && !timed_out_) on_timed_out_();
    timed_out_ = true;
  }

  std::atomic<bool> timed_out_ = false;
  std::atomic<uint32_t> stuck_calls_ = 0;
  std::mutex mutex_;
  std::function<void()> on_timed_out_;
};

}  // namespace roced::memory
