// XRC domains, their receive QPs, and what sets their SRQs apart.
#include "lib/verbs/xrc.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "ipc/xrc_messages.h"
#include "lib/objects/cq.h"

using namespace roced;
using namespace roced::lib;

namespace {

struct XrcDomain : ibv_xrcd {
  uint32_t handle = 0;
  ipc::Fd file;  // keeps its inode number from being used again
};

uint32_t handle_of(const Context& context, const ibv_xrcd* domain) {
  ipc::require(domain != nullptr && domain->context == &context.context, EINVAL,
               "an XRC domain of the same context is needed");
  return static_cast<const XrcDomain*>(domain)->handle;
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* wanted) {
  ROCED_MAY_FAIL(ibv_open_xrcd, context, nullptr);
  constexpr uint32_t kNeeded = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
  if (wanted->comp_mask != kNeeded) return fail(wanted->comp_mask > kNeeded ? EOPNOTSUPP : EINVAL, nullptr);
  return or_null([&]() -> ibv_xrcd* {
    auto domain = std::make_shared<XrcDomain>();
    struct stat file {};
    if (wanted->fd != -1) {
      if (fstat(wanted->fd, &file) != 0) ipc::throw_errno("the XRC domain's file");
      // Closing a duplicate would drop the program's locks on the file. Closing a path does not.
      const std::string path = "/proc/self/fd/" + std::to_string(wanted->fd);
      domain->file = ipc::Fd::checked(open(path.c_str(), O_PATH | O_CLOEXEC), "the XRC domain's file");
    }
    const ipc::OpenXrcDomain request{
        {}, static_cast<uint32_t>(wanted->oflags), domain->file ? 1U : 0U, file.st_dev, file.st_ino};
    domain->context = context;
    domain->handle = Context::of(context).daemon().call(request).value;
    return Context::of(context).keep(std::move(domain));
  });
}

int close_xrcd(ibv_xrcd* handle) {
  ROCED_MAY_FAIL(ibv_close_xrcd, handle, error);
  return errno_of([&] {
    auto* domain = static_cast<XrcDomain*>(handle);
    Context::of(handle).destroy<ipc::CloseXrcDomain>(domain->handle);
    Context::of(handle).forget(domain);
  });
}

// It has no queues, no CQs and no PD.
Qp& open_receive_qp(Context& context, const ipc::OpenXrcQp& request, void* user_context) {
  auto qp = std::make_shared<Qp>();
  const ipc::XrcQpOpened opened = context.daemon().call(request);
  ibv_qp& base = qp->qp_base;
  base.context = &context.context;
  base.qp_context = user_context;
  base.handle = opened.handle;
  base.qp_num = opened.qpn;
  base.qp_type = IBV_QPT_XRC_RECV;
  context.keep(qp);
  const std::lock_guard lock(context.mutex);
  return *(context.qps[base.handle] = qp.get());
}

ibv_qp* open_qp(ibv_context* handle, ibv_qp_open_attr* wanted) {
  ROCED_MAY_FAIL(ibv_open_qp, handle, nullptr);
  constexpr uint32_t kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if (wanted->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED) return fail(EOPNOTSUPP, nullptr);
  if ((wanted->comp_mask & kNeeded) != kNeeded || wanted->qp_type != IBV_QPT_XRC_RECV) return fail(EINVAL, nullptr);
  return or_null([&] {
    Context& context = Context::of(handle);
    void* user_context = (wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? wanted->qp_context : nullptr;
    return &open_receive_qp(context, {{}, handle_of(context, wanted->xrcd), 0, wanted->qp_num}, user_context).qp_base;
  });
}

int get_srq_num(ibv_srq* handle, uint32_t* number) {
  ROCED_MAY_FAIL(ibv_get_srq_num, handle, error);
  const Srq& srq = *static_cast<Srq*>(handle);
  if (srq.xrc_cq == nullptr) return fail(EOPNOTSUPP);
  *number = srq.xrc_number;
  return 0;
}

}  // namespace

Qp& roced::lib::create_xrc_receive_qp(Context& context, ibv_qp_init_attr_ex& wanted) {
  const ibv_xrcd* domain = (wanted.comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0 ? wanted.xrcd : nullptr;
  Qp& qp = open_receive_qp(context, {{}, handle_of(context, domain), 1, 0}, wanted.qp_context);
  wanted.cap = {};
  return qp;
}

void roced::lib::add_to_xrc_domain(Srq& srq, const ibv_srq_init_attr_ex& wanted) {
  Context& context = Context::of(&srq);
  const ibv_xrcd* domain = (wanted.comp_mask & IBV_SRQ_INIT_ATTR_XRCD) != 0 ? wanted.xrcd : nullptr;
  ibv_cq* cq = (wanted.comp_mask & IBV_SRQ_INIT_ATTR_CQ) != 0 ? wanted.cq : nullptr;
  ipc::require(cq != nullptr && cq->context == srq.context, EINVAL, "an XRC SRQ needs a CQ of its own context");
  srq.xrc_number = context.daemon().call(ipc::AddXrcSrq{{}, handle_of(context, domain), srq.handle, cq->handle}).value;
  srq.xrc_cq = cq;
  Cq::of(cq).users++;
}

void roced::lib::install_xrc_ops(Context& context) {
  context.open_xrcd = open_xrcd;
  context.close_xrcd = close_xrcd;
  context.open_qp = open_qp;
  context.get_srq_num = get_srq_num;
}
