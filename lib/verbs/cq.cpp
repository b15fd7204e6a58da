// Completion queues and their channels.
#include "lib/objects/cq.h"

#include "lib/check/check.h"
#include "lib/objects/strict_queues.h"
#include "lib/verbs/events.h"

using namespace roced;
using namespace roced::lib;

namespace {

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  ROCED_MAY_FAIL(ibv_req_notify_cq, handle, error);
  if (Context::of(handle).inherited()) return fail(ipc::kDaemonGone);
  Cq& cq = Cq::of(handle);
  const auto arm = [&] {
    cq.shared().armed.fetch_or(solicited_only != 0 ? ipc::kArmSolicited : ipc::kArmAny);
    ipc::finish_fence();  // pairs with the worker's
  };
  if (!cq.watcher) return arm(), 0;
  const std::unique_lock lock =
      cq.iterating == pthread_self() ? std::unique_lock<SpinLock>() : std::unique_lock(cq.lock);
  cq.watcher->arm(solicited_only != 0, arm);
  return 0;
}

void map_lanes(Context& context, Cq& cq, const ipc::CqCreated& created) {
  cq.memory = context.rings.map(created.lanes);
  cq.lanes.resize(created.shape.lanes);
  for (uint32_t lane = 0; lane < created.shape.lanes; lane++)
    cq.lanes[lane].ring = created.shape.lane(cq.memory.get(), lane);
  const uint32_t spare = context.limits().queues == ipc::QueueRules::kConnectx ? 1 : 0;
  cq.cqe = static_cast<int>(std::min<uint64_t>(created.shape.depth - spare, context.limits().max_cqe));
  cq.shared().exact_depth = static_cast<uint32_t>(cq.cqe) != created.shape.depth ? cq.cqe : 0;
}

Cq* create_cq(Context& context, uint32_t depth, void* user_context, ibv_comp_channel* channel, uint32_t vector) {
  ipc::require(vector == 0, EINVAL, "the only completion vector is 0");
  ipc::require(channel == nullptr || channel->context == &context.context, EINVAL, "the channel is of another context");
  const ipc::CqCreated created =
      context.daemon().call(ipc::CreateCq{{}, depth, channel != nullptr ? static_cast<Channel*>(channel)->handle : 0});
  auto cq = std::make_shared<Cq>();
  context.or_destroy<ipc::DestroyCq>(created.handle, [&] {
    cq->header = context.rings.map(created.header);
    map_lanes(context, *cq, created);
  });
  cq->context = &context.context;
  cq->channel = channel;
  cq->cq_context = user_context;
  cq->handle = created.handle;
  install_polling(*cq);
  check::watch(*cq, depth);
  context.keep(cq);
  const std::lock_guard lock(context.mutex);
  if (channel != nullptr) std::atomic_ref(channel->refcnt)++;
  return context.cqs[cq->handle] = cq.get();
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  ROCED_MAY_FAIL(ibv_create_cq, context, nullptr);
  constexpr uint64_t kFields = uint64_t{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                               IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  if ((wanted->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) != 0)
    return fail(EINVAL, nullptr);
  const uint32_t flags = (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted->flags : 0;
  if ((wanted->wc_flags & ~kFields) != 0 || (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0)
    return fail(EOPNOTSUPP, nullptr);
  return or_null([&] {
    return create_cq(Context::of(context), wanted->cqe, wanted->cq_context, wanted->channel, wanted->comp_vector);
  });
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* wanted) {
  ROCED_MAY_FAIL(ibv_modify_cq, cq, error);
  if (wanted->attr_mask != IBV_CQ_ATTR_MODERATE) return fail(wanted->attr_mask == 0 ? EINVAL : EOPNOTSUPP);
  const ipc::ModerateCq request{{}, cq->handle, wanted->moderate.cq_count, wanted->moderate.cq_period};
  return errno_of([&] { Context::of(cq).daemon().call(request); });
}

void destroy_cq(Context& context, Cq& cq) {
  ipc::require(cq.users == 0, EBUSY, "a QP still uses the CQ");
  context.destroy<ipc::DestroyCq>(cq.handle);
  context.discard_events(ipc::Subject::kCq, cq.handle);
  if (cq.channel != nullptr && !context.inherited()) {
    static_cast<Channel*>(cq.channel)->events.discard(cq.channel->fd, ipc::Subject::kCq, cq.handle);
  }
  {
    const std::lock_guard lock(context.mutex);
    context.cqs.erase(cq.handle);
    if (cq.channel != nullptr) std::atomic_ref(cq.channel->refcnt)--;
  }
  await_acknowledgements(cq.mutex, cq.cond, cq.comp_events_completed, cq.completion_events);
  await_acknowledgements(cq.mutex, cq.cond, cq.async_events_completed, cq.async_events);
  context.forget(&cq);
}

}  // namespace

// Entries that are ready belong to the client until it consumes them, so the others can be moved up over the gaps.
void Cq::purge(uint32_t qpn, bool destroyed) {
  if (Context::of(context).inherited()) return;
  const std::lock_guard guard(lock);
  if (watcher) return watcher->catch_up(destroyed ? qpn : 0);
  Lane& lane = lanes[ipc::qp_owner(qpn, lanes.size())];
  uint32_t end = lane.consumed;
  while (ipc::is_ready(lane.ring.at(end), end)) end++;
  for (uint32_t index = end; index != lane.consumed;) {
    const ipc::Completion completion = lane.ring.at(--index).completion;
    if (completion.qpn != qpn) {
      lane.ring.at(--end).completion = completion;
    } else if ((completion.opcode & IBV_WC_RECV) != 0) {
      free_slots(*this, completion);  // it may be an SRQ's
    }
  }
  lane.consumed = end;
  lane.ring.header->consumed.store(end, std::memory_order_release);
}

void roced::lib::install_cq_ops(Context& context) {
  install_polling(context);
  context.create_cq_ex = create_cq_ex;
  context.modify_cq = modify_cq;
  context.context.ops.req_notify_cq = req_notify_cq;
}

ROCED_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  ROCED_FORWARD(context, ibv_create_comp_channel, context);
  ROCED_MAY_FAIL(ibv_create_comp_channel, context, nullptr);
  return or_null([&]() -> ibv_comp_channel* {
    std::vector<ipc::Fd> fds;
    auto channel = std::make_shared<Channel>();
    channel->handle = Context::of(context).daemon().call(ipc::CreateChannel{}, {}, &fds).value;
    Context::of(context).or_destroy<ipc::DestroyChannel>(channel->handle, [&] { channel->socket = only_fd(fds); });
    channel->context = context;
    channel->fd = channel->socket.get();
    return Context::of(context).keep(std::move(channel));
  });
}

ROCED_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  ROCED_FORWARD(channel, ibv_destroy_comp_channel, channel);
  ROCED_MAY_FAIL(ibv_destroy_comp_channel, channel, error);
  return errno_of([&] {
    ipc::require(std::atomic_ref(channel->refcnt) == 0, EBUSY, "a CQ still uses the channel");
    Context::of(channel).destroy<ipc::DestroyChannel>(static_cast<Channel*>(channel)->handle);
    Context::of(channel).forget(static_cast<Channel*>(channel));
  });
}

ROCED_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* user_context, ibv_comp_channel* channel,
                                   int vector) {
  ROCED_FORWARD(context, ibv_create_cq, context, depth, user_context, channel, vector);
  ROCED_MAY_FAIL(ibv_create_cq, context, nullptr);
  return or_null([&] { return create_cq(Context::of(context), depth, user_context, channel, vector)->plain(); });
}

ROCED_EXPORT int ibv_resize_cq(ibv_cq* handle, int depth) {
  ROCED_FORWARD(handle, ibv_resize_cq, handle, depth);
  ROCED_MAY_FAIL(ibv_resize_cq, handle, error);
  Context& context = Context::of(handle);
  if (context.inherited()) return fail(ipc::kDaemonGone);
  Cq& cq = Cq::of(handle);
  const std::lock_guard lock(cq.lock);
  return errno_of([&] {
    const ipc::CqCreated resized = context.daemon().call(ipc::ResizeCq{{}, cq.handle, static_cast<uint32_t>(depth)});
    context.or_hang_up([&] { map_lanes(context, cq, resized); });
    check::watch(cq, depth);
  });
}

ROCED_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  ROCED_FORWARD(cq, ibv_destroy_cq, cq);
  ROCED_MAY_FAIL(ibv_destroy_cq, cq, error);
  return errno_of([&] { destroy_cq(Context::of(cq), Cq::of(cq)); });
}
