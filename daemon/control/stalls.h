#pragma once

#include <map>
#include <memory>

#include "daemon/memory/client_process.h"

namespace roced::control {

// How the control thread learns of clients whose memory holds up a worker. See worker::RestartableThread.
class Stalls {
 public:
  // What a new context of that user shares with the user's others.
  std::shared_ptr<memory::ClientUser> user(uid_t uid) {
    std::shared_ptr<memory::ClientUser> found = users_[uid].lock();
    if (found && !found->timed_out) return found;
    std::erase_if(users_, [](const auto& item) { return item.second.expired(); });
    users_[uid] = found = std::make_shared<memory::ClientUser>();
    return found;
  }

  const std::shared_ptr<const ipc::Fd> alarm = std::make_shared<ipc::Fd>(ipc::make_eventfd());
  uint64_t clients_cut_off = 0;

 private:
  std::map<uid_t, std::weak_ptr<memory::ClientUser>> users_;
};

}  // namespace roced::control
