#pragma once

#include "daemon/control/devices.h"
#include "daemon/control/event_socket.h"
#include "daemon/control/objects/block_pool.h"
#include "daemon/control/objects/client_copies.h"
#include "daemon/control/objects/handles.h"
#include "daemon/control/shared_keys.h"
#include "daemon/control/users.h"

namespace roced::control {

using Fds = std::vector<ipc::Fd>;
using Block = BlockPool::Block;

// What all the objects of one context stand on. Descriptors for the client are appended to `fds`, as ipc::Open lists
// them. Here and in the classes that build on this, every failure throws ipc::Error and changes nothing.
class ClientBase {
 public:
  // The parts of the daemon that every kind of object draws on.
  struct Shared {
    WorkerPool& workers;
    Devices& devices;
    SharedKeys& keys;
    std::shared_ptr<User> user;
    EventBacklogs& event_backlogs;
    const ipc::Fd& ended_engines;
    DaemonQuotas& quotas = user->quotas;
  };

  ClientBase(Shared parts, const net::Device& opened, uint32_t lane_count, int socket, Fds& fds);
  // Loads what `save` has saved.
  ClientBase(Shared parts, const net::Device& opened, uint32_t lane_count, int socket, state::Image& image);
  ClientBase(const ClientBase&) = delete;
  ClientBase& operator=(const ClientBase&) = delete;

  ipc::Handle serve(const ipc::AllocPd& request);
  ipc::Done serve(const ipc::DeallocPd& request);
  // Where an address leads from this device.
  transport::Path find_path(const ibv_ah_attr& address) const;

  void save(state::Image& image) const;
  void carry_pds(state::Image& image);

  const Shared shared;
  const net::Device& device;
  const uint32_t lanes;
  const ipc::Quotas& quotas = shared.quotas.per_client;
  const ipc::DeviceLimits& limits = shared.quotas.limits;
  Quota pd_count{shared.quotas.pds, quotas.pds}, queue_bytes{shared.quotas.queue_bytes, quotas.ring_bytes},
      mappings{shared.quotas.queue_mappings, 4096};
  Handles<Pd> pds{"protection domain"};
  BlockPool rings{BlockPool::kShared, queue_bytes, mappings}, scratch{BlockPool::kPrivate, queue_bytes, mappings};
  const Block doorbells = rings.take(lanes * sizeof(ipc::Doorbell));
  EventSocket async_events;
  ClientWorkers workers;
  ClientCopies copies;
};

}  // namespace roced::control
