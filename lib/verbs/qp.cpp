// Making, changing and destroying queue pairs.
#include "lib/objects/qp.h"

#include "lib/check/check.h"
#include "lib/objects/cq.h"
#include "lib/objects/strict_queues.h"
#include "lib/verbs/events.h"
#include "lib/verbs/xrc.h"

using namespace roced;
using namespace roced::lib;

namespace {

uint64_t operations_of(ibv_qp_type type) {
  constexpr uint64_t kWithFlush = 1 << 11;  // IBV_QP_EX_WITH_FLUSH
  constexpr uint64_t kUd = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t kUc = kUd | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                           IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  constexpr uint64_t kRc = kUc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                           IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV |
                           IBV_QP_EX_WITH_ATOMIC_WRITE | kWithFlush;
  return type == IBV_QPT_UD ? kUd : type == IBV_QPT_UC ? kUc : kRc;
}

ibv_qp_cap capabilities(Qp& qp) {
  const ipc::QpShape& shape = qp.shape;
  const bool own = qp.has_receive_queue();
  return {qp.sends.depth(), own ? qp.receives.depth() : 0, shape.send_sges, own ? shape.receive_sges : 0,
          qp.max_inline};
}

// An XRC QP lacks one or both.
template <class Visit>
void for_each_cq(const ibv_qp& qp, Visit visit) {
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    if (cq != nullptr) visit(Cq::of(cq));
  }
}

// ibv_qp_init_attr_ex begins with the fields of ibv_qp_init_attr.
template <class Attributes>
Qp& create_qp(ibv_pd* pd, Attributes& wanted, uint32_t send_ops = 0) {
  const bool sends_only = wanted.qp_type == IBV_QPT_XRC_SEND;
  ipc::require(wanted.qp_type != IBV_QPT_XRC_RECV, EINVAL, "an XRC receive QP needs an XRC domain");
  ipc::require(
      wanted.qp_type == IBV_QPT_RC || wanted.qp_type == IBV_QPT_UC || wanted.qp_type == IBV_QPT_UD || sends_only,
      EOPNOTSUPP, "only RC, UC, UD and XRC QPs are supported");
  // The daemon gives an XRC send QP a receive queue that is never used.
  ibv_srq* srq = sends_only ? nullptr : wanted.srq;
  ibv_cq* recv_cq = sends_only ? wanted.send_cq : wanted.recv_cq;
  ipc::require(srq == nullptr || srq->context == pd->context, EINVAL, "the SRQ is of another context");
  ipc::require(srq == nullptr || static_cast<Srq*>(srq)->xrc_cq == nullptr, EINVAL, "an XRC SRQ serves only XRC");
  for (const ibv_cq* cq : {wanted.send_cq, recv_cq}) {
    ipc::require(cq != nullptr && cq->context == pd->context, EINVAL, "a QP needs CQs of its own context");
  }
  Context& context = Context::of(pd);
  const bool strict = wants_strict_queues(context) && !context.watcher;  // the checker frees slots itself
  const ibv_qp_cap& cap = wanted.cap;
  const ipc::CreateQp request{{},
                              pd->handle,
                              wanted.send_cq->handle,
                              recv_cq->handle,
                              srq != nullptr ? srq->handle : 0,
                              wanted.qp_type,
                              wanted.sq_sig_all != 0 ? 1U : 0U,
                              {cap.max_send_wr, sends_only ? 0 : cap.max_recv_wr, cap.max_send_sge,
                               sends_only ? 0 : cap.max_recv_sge, cap.max_inline_data},
                              send_ops};
  const ipc::QpCreated created = context.daemon().call(request);
  auto qp = std::make_shared<Qp>();
  context.or_destroy<ipc::DestroyQp>(created.handle, [&] { qp->memory = context.rings.map(created.rings); });
  const QpDoorbell qp_doorbell{&context.doorbell(created.worker), context.wake_fd(created.worker),
                               ipc::qp_slot(created.qpn)};
  qp->shape = created.shape;
  qp->signal_all = wanted.sq_sig_all != 0;
  qp->sends.attach(qp->shape.send_queue(qp->memory.get()), qp_doorbell);
  qp->receives.attach(qp->shape.receive_queue(qp->memory.get()), qp_doorbell);
  static std::atomic<uint32_t> made = 0;
  qp->sends.ring().header->nth_qp = qp->nth = ++made;
  qp->sends.limit_depth(created.most_sends);
  qp->receives.limit_depth(context.limits().max_qp_wr);
  qp->max_inline = std::min<uint32_t>(qp->shape.max_inline, context.limits().max_inline_data);

  ibv_qp& base = qp->qp_base;
  base.context = pd->context;
  base.qp_context = wanted.qp_context;
  base.pd = pd;
  base.send_cq = wanted.send_cq;
  base.recv_cq = sends_only ? nullptr : recv_cq;
  base.handle = created.handle;
  base.qp_num = created.qpn;
  base.srq = srq;
  base.qp_type = wanted.qp_type;
  check::watch(*qp, cap);
  wanted.cap = capabilities(*qp);
  context.keep(qp);
  if (strict) make_strict(*qp);
  for_each_cq(base, [](Cq& cq) { cq.users++; });
  const std::lock_guard lock(context.mutex);
  return *(context.qps[base.handle] = qp.get());
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  ROCED_MAY_FAIL(ibv_create_qp, context, nullptr);
  constexpr uint32_t kKnown =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_CREATE_FLAGS;
  const uint32_t mask = wanted->comp_mask;
  const bool extended = (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if ((mask & ~kKnown) != 0 || ((mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && wanted->create_flags != 0) ||
      (extended && (wanted->send_ops_flags & ~operations_of(wanted->qp_type)) != 0)) {
    return fail(EOPNOTSUPP, nullptr);
  }
  if (wanted->qp_type == IBV_QPT_XRC_RECV)
    return or_null([&] { return &create_xrc_receive_qp(Context::of(context), *wanted).qp_base; });
  if ((mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted->pd == nullptr || wanted->pd->context != context) {
    return fail(EINVAL, nullptr);
  }
  return or_null([&] {
    Qp& qp = create_qp(wanted->pd, *wanted, extended ? wanted->send_ops_flags : 0);
    qp.extended = extended;
    if (extended) install_builder(qp);
    return &qp.qp_base;
  });
}

void purge_completions(const ibv_qp& qp, bool destroyed) {
  for_each_cq(qp, [&](Cq& cq) { cq.purge(qp.qp_num, destroyed); });
}

void finish_posting(Qp& qp) {
  if (qp.sends.watcher && !Context::of(&qp.qp_base).inherited()) qp.sends.watcher->finish_posting();
}

void modify_qp(Qp& qp, const ibv_qp_attr& attributes, uint32_t mask) {
  Context& context = Context::of(&qp.qp_base);
  const bool new_state = (mask & IBV_QP_STATE) != 0;
  // Nothing may be posted between counting what a reset discards and the reset.
  std::unique_lock sends(qp.sends.lock, std::defer_lock), receives(qp.receives.lock, std::defer_lock);
  ipc::ModifyQp request{{}, qp.qp_base.handle, mask, 0, 0, attributes};
  const bool reset = new_state && attributes.qp_state == IBV_QPS_RESET && !context.inherited();
  if (reset) {
    sends.lock();
    receives.lock();
    request.sends_posted = qp.sends.posted();
    request.receives_posted = qp.receives.posted();
  }
  if (new_state) finish_posting(qp);
  context.daemon().call(request);
  if (new_state) qp.set_state(attributes.qp_state);
  if (!reset) return;
  // A thread between ibv_start_poll and ibv_end_poll holds its CQ's lock, and may post.
  sends.unlock();
  receives.unlock();
  purge_completions(qp.qp_base, false);
  free_all_slots(qp);
  for (QueueWatcher* watcher : {qp.sends.watcher.get(), qp.receives.watcher.get()}) {
    if (watcher != nullptr) watcher->reset();
  }
}

void destroy_qp(Qp& qp) {
  Context& context = Context::of(&qp.qp_base);
  finish_posting(qp);
  context.destroy<ipc::DestroyQp>(qp.qp_base.handle);
  context.unlist(context.qps, qp.qp_base.handle);
  context.discard_events(ipc::Subject::kQp, qp.qp_base.handle);
  purge_completions(qp.qp_base, true);
  if (!context.inherited()) forget_strict(qp);
  for_each_cq(qp.qp_base, [](Cq& cq) { cq.users--; });
  await_acknowledgements(qp.qp_base.mutex, qp.qp_base.cond, qp.qp_base.events_completed, qp.async_events);
  context.forget(&qp);
}

// The sizes of a burst and of a typical packet are hints, which we have no use for.
int modify_qp_rate_limit(ibv_qp* qp, ibv_qp_rate_limit_attr* wanted) {
  if (wanted->comp_mask != 0) return fail(EINVAL);
  ibv_qp_attr attributes{};
  attributes.rate_limit = wanted->rate_limit;
  return ibv_modify_qp(qp, &attributes, IBV_QP_RATE_LIMIT);
}

}  // namespace

void roced::lib::install_qp_ops(Context& context) {
  context.create_qp_ex = create_qp_ex;
  context.modify_qp_rate_limit = modify_qp_rate_limit;
}

ROCED_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ROCED_FORWARD(pd, ibv_create_qp, pd, wanted);
  ROCED_MAY_FAIL(ibv_create_qp, pd, nullptr);
  return or_null([&] { return &create_qp(pd, *wanted).qp_base; });
}

ROCED_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  ROCED_FORWARD(qp, ibv_qp_to_qp_ex, qp);
  return Qp::of(qp).extended ? &Qp::of(qp) : fail(EOPNOTSUPP, nullptr);
}

// Programs print little more than "failed to modify QP", and it is the call that users most often get wrong.
ROCED_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  ROCED_FORWARD(qp, ibv_modify_qp, qp, attributes, mask);
  ROCED_MAY_FAIL(ibv_modify_qp, qp, error);
  const bool tearing_down =
      mask == IBV_QP_STATE && (attributes->qp_state == IBV_QPS_ERR || attributes->qp_state == IBV_QPS_RESET);
  const auto tell = [](const std::string& reason) { tell_user("ibv_modify_qp: " + reason); };
  return errno_of([&] { modify_qp(Qp::of(qp), *attributes, mask); }, tearing_down ? debug : +tell);
}

ROCED_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* created_with) {
  ROCED_FORWARD(qp, ibv_query_qp, qp, attributes, mask, created_with);
  ROCED_MAY_FAIL(ibv_query_qp, qp, error);
  return errno_of([&] {
    *attributes = Context::of(qp).daemon().call(ipc::QueryQp{{}, qp->handle});
    attributes->cap = capabilities(Qp::of(qp));
    Qp::of(qp).set_state(attributes->qp_state);
    mark_written(attributes);
    if (created_with == nullptr) return;
    *created_with = {
        qp->qp_context, qp->send_cq, qp->recv_cq, qp->srq, attributes->cap, qp->qp_type, Qp::of(qp).signal_all ? 1 : 0};
    mark_written(created_with);
  });
}

// Only the last byte of a WRITE is ordered after the rest.
ROCED_EXPORT int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, uint32_t flags) {
  ROCED_FORWARD(qp, ibv_query_qp_data_in_order, qp, opcode, flags);
  return 0;
}

ROCED_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  ROCED_FORWARD(qp, ibv_destroy_qp, qp);
  ROCED_MAY_FAIL(ibv_destroy_qp, qp, error);
  return errno_of([&] { destroy_qp(Qp::of(qp)); });
}
