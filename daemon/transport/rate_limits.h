// The fixed limits on what a QP sends: its own, and its user's. Each lets a packet go if nothing is owed, and then
// takes payment in time.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

struct Allowance {
  uint32_t packets;
  Time ask_again;  // if there are none
};

// Due whenever the QP's state, its limit or its user's changes.
inline void review_limits(const Runtime& runtime, RateLimits& limits, int state) {
  limits.any = state >= IBV_QPS_RTR && (limits.kbps != 0 || runtime.tenants[limits.tenant].bits_per_second != 0);
}

Allowance allowance_by_limits(const Runtime& runtime, QueuePair& qp, uint32_t most_packets);
void pay_limits(const Runtime& runtime, QueuePair& qp, uint64_t bytes);

}  // namespace roced::transport
