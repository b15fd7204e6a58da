#pragma once

#include "daemon/control/qp_numbers.h"
#include "daemon/control/quota.h"
#include "daemon/keys/table.h"
#include "daemon/memory/address_space.h"
#include "ipc/quotas.h"

namespace roced::control {

// The most that all clients together may hold, and how much of it they do.
struct DaemonQuotas {
  explicit DaemonQuotas(const ipc::Quotas& each) : per_client(each) {}

  const ipc::Quotas per_client;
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
  memory::AddressSpace::Usage mapped;
};

}  // namespace roced::control
