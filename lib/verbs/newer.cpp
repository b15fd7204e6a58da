// Verbs that came after rdma-core 44, whose headers we may be built with. So they and their structures have names of
// our own here. Those that are not here are refused by the program's own library: see `refusing_operations`.
#include "lib/objects/context.h"

using namespace roced;
using namespace roced::lib;

namespace roced::lib {

// The start of ibv_mr_init_attr.
struct RegionAttributes {
  static constexpr uint64_t kIova = 1 << 0, kAddress = 1 << 1, kBuffer = 1 << 5;

  size_t length;
  int access;
  uint64_t given;
  uint64_t iova;
  void* address;
};

}  // namespace roced::lib

ROCED_EXPORT ibv_mr* reg_mr_ex(ibv_pd* pd, RegionAttributes* wanted) __asm__("ibv_reg_mr_ex");
ROCED_EXPORT int query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) __asm__("ibv_query_port_speed");

ibv_mr* reg_mr_ex(ibv_pd* pd, RegionAttributes* wanted) {
  if (!is_ours(pd)) {
    const auto system = reinterpret_cast<decltype(&reg_mr_ex)>(system_symbol_if_any("ibv_reg_mr_ex"));
    return system != nullptr ? system(pd, wanted) : fail(EOPNOTSUPP, nullptr);
  }
  // A buffer from ibv_alloc_buf is ordinary memory, for a PD of ours. The other fields name a dma-buf or a DMA handle.
  constexpr uint64_t kKnown = RegionAttributes::kIova | RegionAttributes::kAddress | RegionAttributes::kBuffer;
  if ((wanted->given & ~kKnown) != 0) return fail(EOPNOTSUPP, nullptr);
  if ((wanted->given & RegionAttributes::kAddress) == 0) return fail(EINVAL, nullptr);
  const uint64_t iova =
      (wanted->given & RegionAttributes::kIova) != 0 ? wanted->iova : reinterpret_cast<uint64_t>(wanted->address);
  return ibv_reg_mr_iova2(pd, wanted->address, wanted->length, iova, wanted->access);
}

// In units of 100 Mb/s.
int query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) {
  if (!is_ours(context)) {
    const auto system = reinterpret_cast<decltype(&query_port_speed)>(system_symbol_if_any("ibv_query_port_speed"));
    return system != nullptr ? system(context, port, speed) : fail(EOPNOTSUPP);
  }
  ROCED_MAY_FAIL(ibv_query_port_speed, context, error);
  if (port != 1) return fail(EINVAL);
  const ipc::PortInfo now = Context::of(context).port();
  *speed = now.up != 0 ? now.mbps / 100 : 0;
  return 0;
}
