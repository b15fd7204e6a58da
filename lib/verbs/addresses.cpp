// Address handles and multicast groups.
#include <netinet/ip.h>

#include "lib/objects/context.h"

using namespace roced;
using namespace roced::lib;

namespace {

using GidBytes = std::array<uint8_t, 16>;

GidBytes mapped_address(uint32_t ipv4) {
  GidBytes gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
  std::memcpy(&gid[12], &ipv4, sizeof ipv4);
  return gid;
}

// The way back to the sender of a datagram. The daemon puts zeros before an IPv4 header.
ibv_ah_attr reply_address(Context& context, uint8_t port, const ibv_wc& wc, const ibv_grh* grh) {
  ipc::require(port == 1 && (wc.wc_flags & IBV_WC_GRH) != 0 && grh != nullptr, EINVAL,
               "the completion has no GRH, or the port is not 1");
  const uint32_t first_word = be32toh(grh->version_tclass_flow);
  const bool ipv4 = first_word >> 28 != 6;
  iphdr ip{};
  std::memcpy(&ip, reinterpret_cast<const uint8_t*>(grh + 1) - sizeof ip, sizeof ip);
  ipc::require(!ipv4 || ip.version == 4, EINVAL, "the GRH holds no IP header");
  const GidBytes own = ipv4 ? mapped_address(ip.daddr) : std::bit_cast<GidBytes>(grh->dgid);

  // A group is not an address to answer from, so then any of that IP version serves.
  const bool group = ipv4 ? IN_MULTICAST(be32toh(ip.daddr)) : own[0] == 0xFF;
  const auto gids = context.port().gids;
  const auto* gid = std::ranges::find_if(gids, [&](const GidBytes& one) {
    return group ? one != GidBytes{} && std::equal(one.begin(), one.begin() + 12, mapped_address(0).begin()) == ipv4
                 : one == own;
  });
  ipc::require(gid != gids.end(), ENOENT, "the datagram was not sent to an address of this device");

  ibv_ah_attr address{};
  address.is_global = 1;
  address.port_num = port;
  address.grh = {ipv4 ? std::bit_cast<ibv_gid>(mapped_address(ip.saddr)) : grh->sgid, ipv4 ? 0 : first_word & 0xFFFFF,
                 static_cast<uint8_t>(gid - gids.begin()), UINT8_MAX,
                 ipv4 ? ip.tos : static_cast<uint8_t>(first_word >> 20)};
  address.grh.traffic_class &= ~IPTOS_ECN_MASK;
  return address;
}

ibv_ah* create_address(ibv_pd* pd, const ibv_ah_attr& attributes) {
  Context& context = Context::of(pd);
  const uint32_t handle = context.daemon().call(ipc::CreateAddress{{}, pd->handle, attributes}).value;
  return context.keep(std::make_shared<ibv_ah>(ibv_ah{pd->context, pd, handle}));
}

template <class Request>
int change_membership(ibv_qp* qp, const ibv_gid* group) {
  return errno_of([&] { Context::of(qp).daemon().call(Request{{}, qp->handle, std::bit_cast<GidBytes>(*group)}); });
}

}  // namespace

ROCED_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  ROCED_FORWARD(pd, ibv_create_ah, pd, attributes);
  ROCED_MAY_FAIL(ibv_create_ah, pd, nullptr);
  return or_null([&] { return create_address(pd, *attributes); }, tell_user);
}

ROCED_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
  ROCED_FORWARD(pd, ibv_create_ah_from_wc, pd, wc, grh, port);
  ROCED_MAY_FAIL(ibv_create_ah_from_wc, pd, nullptr);
  return or_null([&] { return create_address(pd, reply_address(Context::of(pd), port, *wc, grh)); });
}

ROCED_EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh, ibv_ah_attr* out) {
  ROCED_FORWARD(context, ibv_init_ah_from_wc, context, port, wc, grh, out);
  ROCED_MAY_FAIL(ibv_init_ah_from_wc, context, -1);
  return errno_of([&] { *out = reply_address(Context::of(context), port, *wc, grh); }) == 0 ? 0 : -1;
}

ROCED_EXPORT int ibv_destroy_ah(ibv_ah* address) {
  ROCED_FORWARD(address, ibv_destroy_ah, address);
  ROCED_MAY_FAIL(ibv_destroy_ah, address, error);
  return errno_of([&] {
    Context::of(address).destroy<ipc::DestroyAddress>(address->handle);
    Context::of(address).forget(address);
  });
}

// VLAN tags are the port's business, so none is reported.
ROCED_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* attributes,
                                             uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan) {
  ROCED_FORWARD(context, ibv_resolve_eth_l2_from_gid, context, attributes, mac, vlan);
  ROCED_MAY_FAIL(ibv_resolve_eth_l2_from_gid, context, -error);
  return -errno_of([&] {
    std::ranges::copy(Context::of(context).daemon().call(ipc::ResolveMac{{}, *attributes}), mac);
    if (vlan != nullptr) *vlan = UINT16_MAX;
  });
}

ROCED_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) {
  ROCED_FORWARD(qp, ibv_attach_mcast, qp, group, lid);
  ROCED_MAY_FAIL(ibv_attach_mcast, qp, error);
  return change_membership<ipc::AttachGroup>(qp, group);
}

ROCED_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) {
  ROCED_FORWARD(qp, ibv_detach_mcast, qp, group, lid);
  ROCED_MAY_FAIL(ibv_detach_mcast, qp, error);
  const int error = change_membership<ipc::DetachGroup>(qp, group);
  return error == ipc::kDaemonGone ? 0 : error;
}
