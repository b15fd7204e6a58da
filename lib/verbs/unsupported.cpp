// Verbs that our devices do not offer. The system's library would refuse them too, but a program that is linked with
// this library alone needs them here.
#include "lib/system/diagnostics.h"
#include "lib/system/forward.h"

using roced::lib::fail;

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
