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

// The most that an ordinary user may hold of something that all share. It is two thirds of what the other users have
// left, so there is always some for the next.
constexpr uint64_t user_share(uint64_t total, uint64_t held_by_others) {
  return held_by_others < total ? (total - held_by_others) * 2 / 3 : 0;
}

}  // namespace roced::ipc
