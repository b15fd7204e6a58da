#pragma once

#include <atomic>
#include <vector>

#include "daemon/transport/runtime.h"
#include "ipc/rings.h"
#include "ipc/support/fd.h"

namespace roced::worker {

// Everything that can wake one worker, and the handshake that loses no wake-up: the worker announces sleep and then
// looks for work once more, while a producer queues work and then looks for the announcement.
class Wakeup {
 public:
  struct ClientDoorbell {
    ipc::Doorbell* doorbell;
    const ipc::Doorbell::Slots* own_slots;
  };

  Wakeup();

  // For any thread, after it has queued something for the worker. Returns whether that was asleep.
  bool wake();

  // For the control thread: an eventfd by which one client can wake the worker. Throws ipc::Error.
  // Each client has its own, which is never read, so no client can swallow another's wake-up.
  void add_wake_fd(const ipc::Fd& fd);
  void remove_wake_fd(const ipc::Fd& fd);
  // Ends any sleep while `fd` is readable. Throws ipc::Error.
  void watch(int fd);

  // The rest is for the worker.
  void add(ClientDoorbell doorbell) { doorbells_.push_back(doorbell); }
  void remove(const ipc::Doorbell& doorbell) {
    std::erase_if(doorbells_, [&](const ClientDoorbell& one) { return one.doorbell == &doorbell; });
  }
  const std::vector<ClientDoorbell>& doorbells() const { return doorbells_; }

  void announce(bool asleep);
  // Returns early if woken. A timeout of kNever has no end.
  void wait(transport::Time timeout);

 private:
  alignas(ipc::kIsolated) std::atomic<bool> asleep_ = false;
  ipc::Fd epoll_, own_wake_fd_;
  std::vector<ClientDoorbell> doorbells_;
};

}  // namespace roced::worker
