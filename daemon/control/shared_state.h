#pragma once

#include <memory>

#include "daemon/control/device_tree.h"
#include "daemon/control/event_socket.h"
#include "daemon/control/groups.h"
#include "daemon/control/management.h"
#include "daemon/control/qp_numbers.h"
#include "daemon/control/quota.h"
#include "daemon/control/refusal_log.h"
#include "daemon/control/shared_settings.h"
#include "daemon/memory/address_space.h"
#include "daemon/net/network.h"
#include "daemon/worker/worker.h"

namespace roced::control {

using WorkerState = worker::Worker::State;

// Everything that clients share. For the control thread.
struct SharedState {
  struct Injected {
    ipc::Faults faults;
    bool link_down = false;
  };

  explicit SharedState(const SharedSettings& config);

  // Returns once no worker can move a byte through any key that was revoked before the call.
  void await_revocation();
  // What every thread has recorded about one index, oldest first.
  std::vector<keys::Event> history(uint32_t index);
  // Runs `command` on one worker after another.
  void on_each_worker(const std::function<void(WorkerState)>& command) const;
  // Throws ipc::Error if there is none.
  const net::Device& device(uint32_t number) const;
  bool is_up(const net::Device& device) const { return device.up && !injected[device.number].link_down; }
  // What a new context of that user shares with the user's others.
  std::shared_ptr<memory::ClientUser> user(uid_t uid);
  uint64_t new_id() { return ++last_id; }

  const Protection protection;
  const worker::Idle idle;
  const std::optional<transport::CongestionSettings> congestion;
  net::Network network;
  Groups groups{network};
  std::array<Injected, ipc::kMaxDevices> injected;
  DeviceTree device_tree;
  keys::Table keys;
  RefusalLog refusal_log;
  keys::EventLog key_events;
  worker::HandOffQueues hand_off_queues;
  Management management;
  QpNumbers qp_numbers;
  memory::AddressSpace::Usage mapped;
  const std::shared_ptr<const ipc::Fd> stall_alarm;  // see worker::RestartableThread
  EventBacklogs event_backlogs;
  std::map<uid_t, std::weak_ptr<memory::ClientUser>> users;
  uint64_t stalled_clients = 0;  // cut off because their memory held up a worker
  uint64_t last_id = 0;

  Quota pds{"protection domains", 1U << 20};
  Quota key_count{"regions and windows", keys::Table::kMaxKeys};
  Quota fast_segments{"fast-register list entries", 1U << 24};
  Quota channels{"completion channels", 4096};
  Quota cqs{"completion queues", 2ULL * ipc::kMaxCqs};
  Quota qps{"queue pairs", QpNumbers::kCapacity};
  Quota srqs{"shared receive queues", 2ULL * ipc::kMaxSrqs};
  Quota addresses{"address handles", 1U << 20};
  Quota queue_bytes{"bytes of queue memory", 64ULL << 30};
  Quota queue_mappings{"mappings of queue memory", 32768};

  std::vector<std::unique_ptr<worker::Worker>> workers;  // last, so that they stop first
};

}  // namespace roced::control
