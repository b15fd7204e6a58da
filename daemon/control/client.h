#pragma once

#include <sys/socket.h>

#include "daemon/control/client_keys.h"
#include "daemon/control/client_queues.h"

namespace roced::control {

// Everything that one ibv_context owns. Destroying it frees them all, QPs first.
struct DeviceContext {
  DeviceContext(Nic& nic, const net::Device& opened, ipc::Fd memory, ipc::Fd arena, ClientQueues::Fds& fds)
      : device(opened),
        pd_count(nic.pds, ipc::kMaxPds),
        keys(nic, pds, std::move(memory), std::move(arena)),
        queues(nic, device, pds, fds) {}

  const net::Device& device;
  Quota pd_count;
  Handles<Pd> pds{"protection domain"};
  ClientKeys keys;
  ClientQueues queues;
};

// One connection to the control socket.
struct Client {
  ipc::Fd socket;
  ucred peer{};
  bool greeted = false;
  std::unique_ptr<DeviceContext> context = nullptr;
};

using Clients = std::map<int, Client>;  // by socket

}  // namespace roced::control
