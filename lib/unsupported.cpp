// Verbs that our devices do not offer. Left undefined, they would enter the system's library with our objects.
// Those that take an AH, SRQ or device memory need no entry, since no such object is ever ours.
#include "lib/diagnostics.h"
#include "lib/forward.h"

using roced::lib::fail;

ROCED_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  ROCED_FORWARD(pd, ibv_create_ah, pd, attributes);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
  ROCED_FORWARD(pd, ibv_create_ah_from_wc, pd, wc, grh, port);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh, ibv_ah_attr* out) {
  ROCED_FORWARD(context, ibv_init_ah_from_wc, context, port, wc, grh, out);
  return fail(EOPNOTSUPP, -1);
}

ROCED_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* attributes,
                                             uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan) {
  ROCED_FORWARD(context, ibv_resolve_eth_l2_from_gid, context, attributes, mac, vlan);
  return fail(EOPNOTSUPP, -EOPNOTSUPP);
}

ROCED_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  ROCED_FORWARD(pd, ibv_create_srq, pd, attributes);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT int ibv_resize_cq(ibv_cq* cq, int depth) {
  ROCED_FORWARD(cq, ibv_resize_cq, cq, depth);
  return fail(EOPNOTSUPP);
}

ROCED_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  ROCED_FORWARD(qp, ibv_attach_mcast, qp, gid, lid);
  return fail(EOPNOTSUPP);
}

ROCED_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  ROCED_FORWARD(qp, ibv_detach_mcast, qp, gid, lid);
  return fail(EOPNOTSUPP);
}

ROCED_EXPORT int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  ROCED_FORWARD(qp, ibv_query_ece, qp, ece);
  return fail(EOPNOTSUPP);
}

ROCED_EXPORT int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  ROCED_FORWARD(qp, ibv_set_ece, qp, ece);
  return fail(EOPNOTSUPP);
}

ROCED_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  ROCED_FORWARD(pd, ibv_reg_dmabuf_mr, pd, offset, length, iova, fd, access);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT ibv_pd* ibv_import_pd(ibv_context* context, uint32_t handle) {
  ROCED_FORWARD(context, ibv_import_pd, context, handle);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t handle) {
  ROCED_FORWARD(pd, ibv_import_mr, pd, handle);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT ibv_dm* ibv_import_dm(ibv_context* context, uint32_t handle) {
  ROCED_FORWARD(context, ibv_import_dm, context, handle);
  return fail(EOPNOTSUPP, nullptr);
}

ROCED_EXPORT void ibv_unimport_pd(ibv_pd* pd) {
  ROCED_FORWARD(pd, ibv_unimport_pd, pd);
  errno = EOPNOTSUPP;
}

ROCED_EXPORT void ibv_unimport_mr(ibv_mr* region) {
  ROCED_FORWARD(region, ibv_unimport_mr, region);
  errno = EOPNOTSUPP;
}
