// Preloaded into a daemon, this stands in for a driver that takes $ROCED_TEST_FLOWS flow rules. It prints what each
// says.
#include <rte_flow.h>
#include <rte_version.h>

#include <cstdio>
#include <string>

#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)

rte_flow* rte_flow_create(uint16_t /*port*/, const rte_flow_attr* /*attributes*/, const rte_flow_item* pattern,
                          const rte_flow_action* actions, rte_flow_error* /*error*/) {
  static int left = std::stoi(std::getenv("ROCED_TEST_FLOWS"));
  if (left-- == 0 || pattern[3].type != RTE_FLOW_ITEM_TYPE_IB_BTH) return nullptr;
  const auto qpn = [](const void* item) {
    const auto& bytes = static_cast<const rte_flow_item_ib_bth*>(item)->hdr.dst_qp;
    return bytes[0] << 16 | bytes[1] << 8 | bytes[2];
  };
  std::fprintf(stderr, "IPv%d port %d QP %d mask %d: queue %d\n", pattern[1].type == RTE_FLOW_ITEM_TYPE_IPV4 ? 4 : 6,
               rte_be_to_cpu_16(static_cast<const rte_flow_item_udp*>(pattern[2].spec)->hdr.dst_port),
               qpn(pattern[3].spec), qpn(pattern[3].mask),
               static_cast<const rte_flow_action_queue*>(actions->conf)->index);
  return reinterpret_cast<rte_flow*>(&left);
}

int rte_flow_flush(uint16_t /*port*/, rte_flow_error* /*error*/) {
  std::fputs("flows flushed\n", stderr);
  return 0;
}

#endif
