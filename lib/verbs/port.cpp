// A device's one port: its state, GIDs and P_Key.
#include <endian.h>

#include "ipc/link_rate.h"
#include "lib/objects/context.h"

using namespace roced;
using namespace roced::lib;

// Private to rdma-core, but ibv_devinfo and pyverbs import it.
ROCED_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type);

namespace {

constexpr uint16_t kDefaultPkey = 0xFFFF;

bool is_gid_slot(uint32_t port, uint32_t index) { return port == 1 && index < ipc::kMaxGids; }

std::optional<ibv_gid_entry> gid_entry(const ipc::PortInfo& port, uint32_t index) {
  if (port.gids[index] == std::array<uint8_t, 16>{}) return std::nullopt;
  return ibv_gid_entry{std::bit_cast<ibv_gid>(port.gids[index]), index, 1, IBV_GID_TYPE_ROCE_V2, port.ifindex};
}

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* out, size_t size) {
  ROCED_MAY_FAIL(ibv_query_port, context, error);
  constexpr uint8_t kDisabled = 3, kLinkUp = 5;
  if (number != 1) return fail(EINVAL);
  const ipc::PortInfo port = Context::of(context).port();
  ibv_port_attr attributes{};
  attributes.state = port.up != 0 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attributes.max_mtu = IBV_MTU_4096;
  attributes.active_mtu = static_cast<ibv_mtu>(port.mtu);
  attributes.gid_tbl_len = ipc::kMaxGids;
  attributes.pkey_tbl_len = attributes.max_vl_num = 1;
  attributes.port_cap_flags = IBV_PORT_IP_BASED_GIDS | IBV_PORT_CM_SUP;
  attributes.max_msg_sz = Context::of(context).limits().max_msg_sz;
  attributes.active_width = ipc::link_rate(port.mbps).width;
  attributes.active_speed = ipc::link_rate(port.mbps).speed;
  attributes.phys_state = port.up != 0 ? kLinkUp : kDisabled;
  attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
  attributes.flags = IBV_QPF_GRH_REQUIRED;
  copy_out(out, size, attributes);
  return 0;
}

}  // namespace

void roced::lib::install_port_ops(Context& context) { context.query_port = query_port; }

ROCED_EXPORT int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
  ROCED_FORWARD(context, ibv_query_port, context, port, attributes);
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

ROCED_EXPORT int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  ROCED_FORWARD(context, ibv_query_gid, context, port, index, gid);
  ROCED_MAY_FAIL(ibv_query_gid, context, -1);
  mark_written(gid);
  if (!is_gid_slot(port, index)) return fail(EINVAL, -1);
  *gid = std::bit_cast<ibv_gid>(Context::of(context).port().gids[index]);
  return 0;
}

ROCED_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
  constexpr int kSysfsUnused = 0, kSysfsRoceV2 = 1;
  ROCED_FORWARD(context, ibv_query_gid_type, context, port, index, type);
  ROCED_MAY_FAIL(ibv_query_gid_type, context, -1);
  if (!is_gid_slot(port, index)) return fail(EINVAL, -1);
  *type = gid_entry(Context::of(context).port(), index) ? kSysfsRoceV2 : kSysfsUnused;
  return 0;
}

ROCED_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* out,
                                   uint32_t flags, size_t size) {
  ROCED_FORWARD(context, _ibv_query_gid_ex, context, port, index, out, flags, size);
  ROCED_MAY_FAIL(ibv_query_gid_ex, context, error);
  if (!is_gid_slot(port, index) || flags != 0 || size < sizeof *out) return fail(EINVAL);
  const std::optional<ibv_gid_entry> entry = gid_entry(Context::of(context).port(), index);
  if (!entry) return fail(ENODATA);
  copy_out(out, size, *entry);
  return 0;
}

ROCED_EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room, uint32_t flags,
                                          size_t size) {
  ROCED_FORWARD(context, _ibv_query_gid_table, context, entries, room, flags, size);
  ROCED_MAY_FAIL(ibv_query_gid_table, context, -error);
  if (flags != 0 || size < sizeof *entries) return -EINVAL;
  const ipc::PortInfo port = Context::of(context).port();
  size_t count = 0;
  for (uint32_t index = 0; index < ipc::kMaxGids; index++) {
    const std::optional<ibv_gid_entry> entry = gid_entry(port, index);
    if (!entry) continue;
    if (count == room) return -EINVAL;
    copy_out(reinterpret_cast<uint8_t*>(entries) + size * count++, size, *entry);
  }
  return static_cast<ssize_t>(count);
}

ROCED_EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  ROCED_FORWARD(context, ibv_query_pkey, context, port, index, pkey);
  ROCED_MAY_FAIL(ibv_query_pkey, context, -1);
  mark_written(pkey);
  if (port != 1 || index != 0) return fail(EINVAL, -1);
  *pkey = htobe16(kDefaultPkey);
  return 0;
}

ROCED_EXPORT int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  ROCED_FORWARD(context, ibv_get_pkey_index, context, port, pkey);
  ROCED_MAY_FAIL(ibv_get_pkey_index, context, -1);
  return port == 1 && be16toh(pkey) == kDefaultPkey ? 0 : fail(ENOENT, -1);
}
