#pragma once

#include <memory>

#include "daemon/config.h"
#include "daemon/control/qp_numbers.h"
#include "daemon/control/quota.h"
#include "daemon/control/refusal_log.h"
#include "daemon/memory/address_space.h"
#include "daemon/net/network.h"
#include "daemon/worker/worker.h"

namespace roced::control {

// Everything that clients share. For the control thread.
struct Nic {
  explicit Nic(const Config& config);

  // Returns once no worker can move a byte through any key that was revoked before the call.
  void await_revocation();
  // What every thread has recorded about one index, oldest first.
  std::vector<keys::Event> history(uint32_t index);
  uint64_t new_id() { return ++last_id; }

  const worker::Idle idle;
  net::Network network;
  keys::Table keys;
  RefusalLog refusal_log;
  keys::Recorder recorder;
  worker::Exchange exchange;
  QpNumbers qp_numbers;
  memory::AddressSpace::Usage mapped;
  std::atomic<uint64_t> lost_events = 0;
  uint64_t last_id = 0;

  Quota pds{"protection domains", 1U << 20};
  Quota key_count{"regions and windows", keys::Table::kMaxKeys};
  Quota fast_segments{"fast-register list entries", 1U << 24};
  Quota channels{"completion channels", 4096};
  Quota cqs{"completion queues", 2ULL * ipc::kMaxCqs};
  Quota qps{"queue pairs", QpNumbers::kCapacity};
  Quota queue_bytes{"bytes of queue memory", 16ULL << 30};

  std::vector<std::unique_ptr<worker::Worker>> workers;  // last, so that they stop first
};

}  // namespace roced::control
