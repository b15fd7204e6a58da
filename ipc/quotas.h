#pragma once

#include "ipc/bounds.h"

namespace roced::ipc {

// The most that one client, which is one open context, may hold. More gives ENOMEM. The defaults are also the highest
// values allowed.
struct Quotas {
  uint64_t qps = kMaxQps, cqs = kMaxCqs, srqs = kMaxSrqs, pds = kMaxPds, channels = kMaxChannels;
  uint64_t keys = kMaxKeys, address_handles = kMaxAddresses;
  uint64_t ring_bytes = 16ULL << 30, mapped_bytes = 4ULL << 40;
};

}  // namespace roced::ipc
