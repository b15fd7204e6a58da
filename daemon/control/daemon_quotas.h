#pragma once

#include <sys/resource.h>

#include "daemon/control/device_limits.h"
#include "daemon/control/protection.h"
#include "daemon/control/qp_numbers.h"
#include "daemon/control/quota.h"
#include "daemon/keys/table.h"
#include "daemon/memory/address_space.h"

namespace roced::control {

// Each costs the daemon a descriptor, and an eighth of those are kept for connections and all else.
inline uint64_t most_channels() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<uint64_t>(2ULL * ipc::kMaxChannels, descriptors.rlim_cur - descriptors.rlim_cur / 8);
}

// The most that all clients together may hold, and how much of it they do.
struct DaemonQuotas {
  explicit DaemonQuotas(const Protection& protection) : per_client(protection.quotas), limits(protection.limits) {}
  // One user's part of those. See Quota::for_user.
  DaemonQuotas(DaemonQuotas& all, bool leaves_some)
      : per_client(all.per_client), limits(all.limits), mapped(all.mapped) {
    using Q = DaemonQuotas;
    for (Quota Q::*quota : {&Q::pds, &Q::key_count, &Q::fast_segments, &Q::channels, &Q::cqs, &Q::qps, &Q::srqs,
                            &Q::addresses, &Q::device_memories, &Q::queue_bytes, &Q::queue_mappings})
      this->*quota = Quota::for_user(all.*quota, leaves_some);
  }
  DaemonQuotas(const DaemonQuotas&) = delete;
  DaemonQuotas& operator=(const DaemonQuotas&) = delete;

  const ipc::Quotas per_client;
  const ipc::DeviceLimits limits;
  Quota pds{"protection domains", 1U << 20};
  Quota key_count{"regions and windows", keys::Table::kMaxKeys};
  Quota fast_segments{"fast-register list entries", 1U << 24};
  Quota channels{"completion channels", most_channels()};
  Quota cqs{"completion queues", 2ULL * ipc::kMaxCqs};
  Quota qps{"queue pairs", QpNumbers::kCapacity};
  Quota srqs{"shared receive queues", 2ULL * ipc::kMaxSrqs};
  Quota addresses{"address handles", 1U << 20};
  Quota device_memories{"allocations of device memory",
                        std::min<uint64_t>(1024, most_channels() / 28)};  // each keeps a descriptor
  Quota queue_bytes{"bytes of queue memory", 64ULL << 30};
  Quota queue_mappings{"mappings of queue memory", 32768};
  uint64_t own_mapped = 0;
  uint64_t& mapped = own_mapped;  // bytes of registered memory, in the whole daemon
};

}  // namespace roced::control
