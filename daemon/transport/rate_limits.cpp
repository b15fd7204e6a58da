#include "daemon/transport/rate_limits.h"

#include <cmath>

namespace roced::transport {
namespace {

using namespace std::chrono_literals;

// A sender that was idle, or whose worker woke late, may make up for this much time.
constexpr Time kLongestCatchUp = 1ms;
// A QP that comes later than this for its place in its user's line must take a new one.
constexpr Time kPlaceKept = 100ms;

Time price_of(uint64_t bytes, uint64_t bits_per_second) {
  return Time(std::llround(8e9 * static_cast<double>(bytes) / static_cast<double>(bits_per_second)));
}

uint32_t packets_in(Time credit, uint64_t bits_per_second, const QueuePair& qp) {
  const uint32_t packet_bytes = qp.service == wire::Service::kUd ? wire::kMaxPayload : qp.mtu();
  const double packets = static_cast<double>(std::min(credit, kLongestCatchUp).count()) / 8e9 *
                         static_cast<double>(bits_per_second) / packet_bytes;
  return 1 + static_cast<uint32_t>(std::min<double>(packets, FrameSink::kCapacity));
}

std::atomic<Time>& paid_until(Tenant& tenant, const QueuePair& qp) {
  return tenant.paid_until[device_of(qp.link) % ipc::kMaxDevices];
}

}  // namespace

Allowance allowance_by_limits(const Runtime& runtime, QueuePair& qp, uint32_t most_packets) {
  LimitClocks& clocks = qp.scratch->limit_clocks;
  const Time now = runtime.now;
  if (const uint64_t own = qp.rate.limits.bits_per_second()) {
    if (clocks.paid_until > now) return {0, clocks.paid_until};
    most_packets = std::min(most_packets, packets_in(now - clocks.paid_until, own, qp));
  }
  Tenant& tenant = runtime.tenants[qp.rate.limits.tenant];
  if (tenant.bits_per_second == 0) return {most_packets, now};
  const Time paid = paid_until(tenant, qp).load(std::memory_order_relaxed);
  if (paid <= now) return {std::min(most_packets, packets_in(now - paid, tenant.bits_per_second, qp)), now};
  // If all waited for the debt to be paid, the same QP would always be first. So each waits for the debt as it stood
  // after its own last packet, and then sends one.
  if (clocks.place + kPlaceKept < now) clocks.place = paid;
  return clocks.place > now ? Allowance{0, clocks.place} : Allowance{std::min(most_packets, 1U), now};
}

void pay_limits(const Runtime& runtime, QueuePair& qp, uint64_t bytes) {
  if (bytes == 0) return;
  LimitClocks& clocks = qp.scratch->limit_clocks;
  const Time earliest = runtime.now - kLongestCatchUp;
  if (const uint64_t own = qp.rate.limits.bits_per_second())
    clocks.paid_until = std::max(clocks.paid_until, earliest) + price_of(bytes, own);
  Tenant& tenant = runtime.tenants[qp.rate.limits.tenant];
  if (tenant.bits_per_second == 0) return;
  std::atomic<Time>& shared = paid_until(tenant, qp);
  Time before = shared.load(std::memory_order_relaxed);
  do {
    clocks.place = std::max(before, earliest) + price_of(bytes, tenant.bits_per_second);
  } while (!shared.compare_exchange_weak(before, clocks.place, std::memory_order_relaxed));
}

}  // namespace roced::transport
