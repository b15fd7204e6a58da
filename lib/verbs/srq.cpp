// Making, changing and destroying shared receive queues.
#include "lib/objects/srq.h"

#include "ipc/xrc_messages.h"
#include "lib/check/check.h"
#include "lib/objects/cq.h"
#include "lib/verbs/events.h"
#include "lib/verbs/xrc.h"

using namespace roced;
using namespace roced::lib;

namespace {

void map_ring(Context& context, Srq& srq, const ipc::SrqState& state) {
  srq.header = context.rings.map(state.header);
  srq.slots = context.rings.map(state.slots);
  srq.receives.attach(state.shape.view(srq.header.get(), srq.slots.get()));
  srq.receives.limit_depth(context.limits().max_srq_wr);
}

ibv_srq* create_srq(ibv_pd* pd, void* user_context, ibv_srq_attr& wanted, const ibv_srq_init_attr_ex* xrc = nullptr) {
  Context& context = Context::of(pd);
  const ipc::SrqState state = context.daemon().call(ipc::CreateSrq{{}, pd->handle, {wanted.max_wr, wanted.max_sge}});
  auto srq = std::make_shared<Srq>();
  context.or_destroy<ipc::DestroySrq>(state.handle, [&] { map_ring(context, *srq, state); });
  srq->context = pd->context;
  srq->srq_context = user_context;
  srq->pd = pd;
  srq->handle = state.handle;
  if (xrc != nullptr) context.or_destroy<ipc::DestroySrq>(state.handle, [&] { add_to_xrc_domain(*srq, *xrc); });
  wanted.max_sge = srq->sges = state.shape.sges;
  check::watch(*srq, wanted.max_wr);
  wanted.max_wr = srq->receives.depth();
  context.keep(srq);
  const std::lock_guard lock(context.mutex);
  return context.srqs[srq->handle] = srq.get();
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  ROCED_MAY_FAIL(ibv_create_srq, context, nullptr);
  const uint32_t mask = wanted->comp_mask;
  constexpr uint32_t kKnown =
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  const ibv_srq_type type = (mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 ? wanted->srq_type : IBV_SRQT_BASIC;
  if ((mask & ~kKnown) != 0 || (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)) return fail(EOPNOTSUPP, nullptr);
  if ((mask & IBV_SRQ_INIT_ATTR_PD) == 0 || wanted->pd == nullptr || wanted->pd->context != context)
    return fail(EINVAL, nullptr);
  return or_null([&] {
    return create_srq(wanted->pd, wanted->srq_context, wanted->attr, type == IBV_SRQT_XRC ? wanted : nullptr);
  });
}

}  // namespace

void roced::lib::install_srq_ops(Context& context) { context.create_srq_ex = create_srq_ex; }

ROCED_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  ROCED_FORWARD(pd, ibv_create_srq, pd, wanted);
  ROCED_MAY_FAIL(ibv_create_srq, pd, nullptr);
  return or_null([&] { return create_srq(pd, wanted->srq_context, wanted->attr); });
}

ROCED_EXPORT int ibv_modify_srq(ibv_srq* handle, ibv_srq_attr* attributes, int mask) {
  ROCED_FORWARD(handle, ibv_modify_srq, handle, attributes, mask);
  ROCED_MAY_FAIL(ibv_modify_srq, handle, error);
  Context& context = Context::of(handle);
  Srq& srq = *static_cast<Srq*>(handle);
  const bool resizing = (mask & IBV_SRQ_MAX_WR) != 0 && !context.inherited();
  std::unique_lock lock(srq.receives.lock, std::defer_lock);
  if (resizing) lock.lock();
  return errno_of([&] {
    const ipc::SrqState state = context.daemon().call(ipc::ModifySrq{{},
                                                                     srq.handle,
                                                                     static_cast<uint32_t>(mask),
                                                                     attributes->max_wr,
                                                                     attributes->srq_limit,
                                                                     resizing ? srq.receives.posted() : 0});
    if (!resizing) return;
    context.or_hang_up([&] { map_ring(context, srq, state); });
    check::watch(srq, attributes->max_wr);
    attributes->max_wr = srq.receives.depth();
  });
}

ROCED_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  ROCED_FORWARD(srq, ibv_query_srq, srq, attributes);
  ROCED_MAY_FAIL(ibv_query_srq, srq, error);
  return errno_of([&] {
    const ipc::SrqState state = Context::of(srq).daemon().call(ipc::ModifySrq{{}, srq->handle, 0, 0, 0, 0});
    *attributes = {static_cast<Srq*>(srq)->receives.depth(), state.shape.sges, state.limit};
  });
}

ROCED_EXPORT int ibv_destroy_srq(ibv_srq* handle) {
  ROCED_FORWARD(handle, ibv_destroy_srq, handle);
  ROCED_MAY_FAIL(ibv_destroy_srq, handle, error);
  return errno_of([&] {
    Context& context = Context::of(handle);
    Srq& srq = *static_cast<Srq*>(handle);
    if (srq.xrc_cq != nullptr) {
      context.destroy<ipc::RemoveXrcSrq>(srq.handle);
      Cq::of(std::exchange(srq.xrc_cq, nullptr)).users--;
    }
    context.destroy<ipc::DestroySrq>(srq.handle);
    context.unlist(context.srqs, srq.handle);
    context.discard_events(ipc::Subject::kSrq, srq.handle);
    await_acknowledgements(srq.mutex, srq.cond, srq.events_completed, srq.async_events);
    context.forget(&srq);
  });
}
