// What a device and its one port say about themselves.
#include <endian.h>

#include <cstring>

#include "lib/context.h"
#include "lib/memory/process_maps.h"

using namespace roced;
using namespace roced::lib;

// Private to rdma-core, but ibv_devinfo and pyverbs import it.
ROCED_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type);

namespace {

constexpr uint32_t kVendor = 0x025243;  // from the locally administered range
constexpr uint32_t kPart = 0x5243;      // perftest must not take it for a NIC that it knows
constexpr uint16_t kDefaultPkey = 0xFFFF;

bool is_only_entry(uint32_t port, int64_t index) { return port == 1 && index == 0; }

ibv_device_attr device_attributes(const Context& context) {
  ibv_device_attr attributes{};
  std::strncpy(attributes.fw_ver, ROCED_VERSION, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = context.info().guid;
  attributes.max_mr_size = INT64_MAX;
  attributes.page_size_cap = ~(page_size() - 1);
  attributes.vendor_id = kVendor;
  attributes.vendor_part_id = kPart;
  attributes.max_qp = ipc::kMaxQps;
  attributes.max_qp_wr = ipc::kMaxQueueDepth;
  attributes.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  attributes.max_sge = attributes.max_sge_rd = ipc::kMaxSges;
  attributes.max_cq = ipc::kMaxCqs;
  attributes.max_cqe = ipc::kMaxCqDepth;
  attributes.max_mr = attributes.max_mw = ipc::kMaxKeys;
  attributes.max_pd = ipc::kMaxPds;
  attributes.max_qp_rd_atom = attributes.max_qp_init_rd_atom = ipc::kMaxReadsAndAtomics;
  attributes.max_res_rd_atom = ipc::kMaxQps * ipc::kMaxReadsAndAtomics;
  attributes.atomic_cap = IBV_ATOMIC_HCA;
  attributes.max_pkeys = 1;
  attributes.local_ca_ack_delay = 15;
  attributes.phys_port_cnt = 1;
  return attributes;
}

// The caller's struct may be from an older or newer header than ours.
template <class Struct>
void copy_out(void* to, size_t size, const Struct& from) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* out,
                    size_t size) {
  ibv_device_attr_ex attributes{};
  attributes.orig_attr = device_attributes(Context::of(context));
  attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
  attributes.phys_port_cnt_ex = 1;
  copy_out(out, size, attributes);
  return 0;
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) {
  constexpr uint8_t kWidth4x = 2, kSpeed25Gbps = 32, kLinkUp = 5;
  if (port != 1) return fail(EINVAL);
  ibv_port_attr attributes{};
  attributes.state = IBV_PORT_ACTIVE;
  attributes.max_mtu = IBV_MTU_4096;
  attributes.active_mtu = static_cast<ibv_mtu>(Context::of(context).info().mtu);
  attributes.gid_tbl_len = attributes.pkey_tbl_len = attributes.max_vl_num = 1;
  attributes.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
  attributes.max_msg_sz = ipc::kMaxMessage;
  attributes.active_width = kWidth4x;
  attributes.active_speed = kSpeed25Gbps;
  attributes.phys_state = kLinkUp;
  attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
  attributes.flags = IBV_QPF_GRH_REQUIRED;
  copy_out(out, size, attributes);
  return 0;
}

ibv_gid_entry only_gid(ibv_context* context) {
  return {std::bit_cast<ibv_gid>(Context::of(context).info().gid), 0, 1, IBV_GID_TYPE_ROCE_V2, 0};
}

}  // namespace

void roced::lib::install_query_ops(Context& context) {
  context.query_device_ex = query_device_ex;
  context.query_port = query_port;
}

ROCED_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  ROCED_FORWARD(context, ibv_query_device, context, attributes);
  *attributes = device_attributes(Context::of(context));
  return 0;
}

ROCED_EXPORT int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
  ROCED_FORWARD(context, ibv_query_port, context, port, attributes);
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

ROCED_EXPORT int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  ROCED_FORWARD(context, ibv_query_gid, context, port, index, gid);
  if (!is_only_entry(port, index)) return fail(EINVAL, -1);
  *gid = only_gid(context).gid;
  return 0;
}

ROCED_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
  constexpr int kSysfsRoceV2 = 1;
  ROCED_FORWARD(context, ibv_query_gid_type, context, port, index, type);
  if (!is_only_entry(port, index)) return fail(EINVAL, -1);
  *type = kSysfsRoceV2;
  return 0;
}

ROCED_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                                   uint32_t flags, size_t size) {
  ROCED_FORWARD(context, _ibv_query_gid_ex, context, port, index, entry, flags, size);
  if (!is_only_entry(port, index) || flags != 0 || size < sizeof *entry) return fail(EINVAL);
  copy_out(entry, size, only_gid(context));
  return 0;
}

ROCED_EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room, uint32_t flags,
                                          size_t size) {
  ROCED_FORWARD(context, _ibv_query_gid_table, context, entries, room, flags, size);
  return room == 0 || _ibv_query_gid_ex(context, 1, 0, entries, flags, size) != 0 ? -EINVAL : 1;
}

ROCED_EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  ROCED_FORWARD(context, ibv_query_pkey, context, port, index, pkey);
  if (!is_only_entry(port, index)) return fail(EINVAL, -1);
  *pkey = htobe16(kDefaultPkey);
  return 0;
}

ROCED_EXPORT int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  ROCED_FORWARD(context, ibv_get_pkey_index, context, port, pkey);
  return port == 1 && be16toh(pkey) == kDefaultPkey ? 0 : fail(ENOENT, -1);
}
