// What a device says about itself.
#include <cstring>

#include "ipc/import_messages.h"
#include "lib/memory/process_maps.h"
#include "lib/objects/context.h"

using namespace roced;
using namespace roced::lib;

namespace {

constexpr uint32_t kVendor = 0x025243;  // from the locally administered range
constexpr uint32_t kPart = 0x5243;      // perftest must not take it for a NIC that it knows

ibv_device_attr device_attributes(Context& context) {
  const ipc::Quotas& quotas = context.daemon().welcome().quotas;
  const ipc::DeviceLimits& limits = context.limits();
  const auto with = [&](ipc::Feature feature, uint32_t value) { return limits.has(feature) ? value : 0; };
  ibv_device_attr attributes{};
  std::strncpy(attributes.fw_ver, ROCED_VERSION, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = context.info().guid;
  attributes.max_mr_size = limits.max_mr_size;
  attributes.page_size_cap = ~(page_size() - 1);
  attributes.vendor_id = kVendor;
  attributes.vendor_part_id = kPart;
  attributes.max_qp = quotas.qps;
  attributes.max_qp_wr = limits.max_qp_wr;
  attributes.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                with(ipc::kWindows, IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B) |
                                IBV_DEVICE_MEM_MGT_EXTENSIONS | with(ipc::kSrqResize, IBV_DEVICE_SRQ_RESIZE) |
                                with(ipc::kXrc, IBV_DEVICE_XRC) | IBV_DEVICE_PORT_ACTIVE_EVENT;
  attributes.max_sge = limits.max_sge;
  attributes.max_sge_rd = std::min(limits.max_sge_rd, limits.max_sge);
  attributes.max_cq = quotas.cqs;
  attributes.max_cqe = limits.max_cqe;
  attributes.max_mr = quotas.keys;
  attributes.max_mw = with(ipc::kWindows, quotas.keys);
  attributes.max_pd = quotas.pds;
  attributes.max_qp_rd_atom = limits.max_qp_rd_atom;
  attributes.max_qp_init_rd_atom = limits.max_qp_init_rd_atom;
  attributes.max_res_rd_atom = quotas.qps * limits.max_qp_rd_atom;
  attributes.atomic_cap = limits.has(ipc::kAtomics) ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  attributes.max_ah = quotas.address_handles;
  attributes.max_srq = quotas.srqs;
  attributes.max_srq_wr = limits.max_srq_wr;
  attributes.max_srq_sge = limits.max_srq_sge;
  attributes.max_mcast_grp = ipc::kMaxGroups;
  attributes.max_mcast_qp_attach = ipc::kMaxGroupMembers;
  attributes.max_total_mcast_qp_attach = ipc::kMaxGroups * ipc::kMaxGroupMembers;
  attributes.max_pkeys = 1;
  attributes.local_ca_ack_delay = 15;
  attributes.phys_port_cnt = 1;
  return attributes;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* out,
                    size_t size) {
  ROCED_MAY_FAIL(ibv_query_device, context, error);
  ibv_device_attr_ex attributes{};
  attributes.orig_attr = device_attributes(Context::of(context));
  attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
  constexpr uint32_t kSends = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  attributes.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                         {kSends | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
                          kSends | IBV_ODP_SUPPORT_WRITE, kSends}};
  const ipc::DeviceLimits& limits = Context::of(context).limits();
  if (!limits.has(ipc::kOnDemandPaging)) attributes.odp_caps = {};
  if (limits.has(ipc::kXrc))
    attributes.xrc_odp_caps = attributes.odp_caps.per_transport_caps.rc_odp_caps & ~IBV_ODP_SUPPORT_RECV;
  attributes.packet_pacing_caps = {ipc::kLeastRateLimit, UINT32_MAX,
                                   1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD};
  attributes.cq_mod_caps = {UINT16_MAX, UINT16_MAX};
  attributes.max_dm_size = limits.has(ipc::kDeviceMemory) ? ipc::kMaxDeviceMemory : 0;
  attributes.completion_timestamp_mask = UINT64_MAX;
  attributes.hca_core_clock = 1'000'000;  // in kHz: a tick is a nanosecond of CLOCK_MONOTONIC
  attributes.phys_port_cnt_ex = 1;
  copy_out(out, size, attributes);
  return 0;
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  ROCED_MAY_FAIL(ibv_query_rt_values_ex, context, error);
  if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return fail(EINVAL);
  // As hardware does, it gives the tick count whole, in tv_nsec.
  values->raw_clock = {0, std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count()};
  return 0;
}

}  // namespace

void roced::lib::install_query_ops(Context& context) {
  context.query_device_ex = query_device_ex;
  context.query_rt_values = query_rt_values;
}

ROCED_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  ROCED_FORWARD(context, ibv_query_device, context, attributes);
  ROCED_MAY_FAIL(ibv_query_device, context, error);
  *attributes = device_attributes(Context::of(context));
  mark_written(attributes);
  return 0;
}
