// Verbs that our devices do not offer. The system's library would refuse them too, but a program that is linked with
// this library alone needs them here.
#include <fcntl.h>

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

// Our cmd_fd is a memfd, and a kernel device's is not.
ROCED_EXPORT ibv_context* ibv_import_device(int fd) {
  return fcntl(fd, F_GET_SEALS) >= 0 ? fail(EOPNOTSUPP, nullptr) : ROCED_SYSTEM(ibv_import_device)(fd);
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
