#include "daemon/net/dpdk/qp_flows.h"

#include <rte_flow.h>
#include <rte_version.h>

#include <array>

#include "daemon/net/dpdk/eal.h"
#include "ipc/rings.h"

namespace roced::net {

#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)

bool steer_by_qp_number(uint16_t port, uint32_t workers) {
  rte_flow_attr incoming{};
  incoming.ingress = 1;
  rte_flow_item_udp udp{}, udp_mask{};
  udp.hdr.dst_port = rte_cpu_to_be_16(RTE_ROCEV2_DEFAULT_PORT);
  udp_mask.hdr.dst_port = UINT16_MAX;
  rte_flow_item_ib_bth bth{}, bth_mask{};
  bth_mask.hdr.dst_qp[2] = ipc::kQpClasses - 1;
  rte_flow_error error{};
  for (const rte_flow_item_type ip : {RTE_FLOW_ITEM_TYPE_IPV4, RTE_FLOW_ITEM_TYPE_IPV6}) {
    for (uint32_t qp_class = 0; qp_class < ipc::kQpClasses; qp_class++) {
      bth.hdr.dst_qp[2] = qp_class;
      const std::array<rte_flow_item, 5> pattern{{{RTE_FLOW_ITEM_TYPE_ETH, nullptr, nullptr, nullptr},
                                                  {ip, nullptr, nullptr, nullptr},
                                                  {RTE_FLOW_ITEM_TYPE_UDP, &udp, nullptr, &udp_mask},
                                                  {RTE_FLOW_ITEM_TYPE_IB_BTH, &bth, nullptr, &bth_mask},
                                                  {RTE_FLOW_ITEM_TYPE_END, nullptr, nullptr, nullptr}}};
      const rte_flow_action_queue queue{static_cast<uint16_t>(ipc::qp_owner(qp_class, workers))};
      const std::array<rte_flow_action, 2> actions{
          {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END, nullptr}}};
      if (rte_flow_create(port, &incoming, pattern.data(), actions.data(), &error) != nullptr) continue;
      rte_flow_flush(port, &error);
      take_dpdk_complaint();  // most drivers have no such rules, which is no fault
      return false;
    }
  }
  return true;
}

#else

bool steer_by_qp_number(uint16_t /*port*/, uint32_t /*workers*/) { return false; }

#endif

}  // namespace roced::net
