// Completion queues and their channels.
#include "lib/cq.h"

#include "lib/events.h"

using namespace roced;
using namespace roced::lib;

namespace {

struct Channel : ibv_comp_channel {
  uint32_t handle = 0;
  ipc::Fd pipe;
};

int drain_lane(Cq::Lane& lane, int room, ibv_wc* out) {
  int count = 0;
  for (; count < room && ipc::is_ready(lane.ring.at(lane.consumed), lane.consumed); count++) {
    const ipc::Completion& completion = lane.ring.at(lane.consumed++).completion;
    ibv_wc& wc = out[count] = {};
    wc.wr_id = completion.wr_id;
    wc.status = static_cast<ibv_wc_status>(completion.status);
    wc.opcode = static_cast<ibv_wc_opcode>(completion.opcode);
    wc.byte_len = completion.byte_length;
    wc.imm_data = completion.immediate;
    wc.qp_num = completion.qpn;
    wc.wc_flags = completion.flags;
  }
  if (count != 0) lane.ring.header->consumed.store(lane.consumed, std::memory_order_release);
  return count;
}

// Each poll starts at another lane, so that a busy worker cannot hide the others' completions.
int drain(Cq& cq, int room, ibv_wc* out) {
  int count = 0;
  size_t lane = cq.first_lane = cq.first_lane + 1 == cq.lanes.size() ? 0 : cq.first_lane + 1;
  for (size_t i = 0; i < cq.lanes.size(); i++) {
    count += drain_lane(cq.lanes[lane], room - count, out + count);
    if (++lane == cq.lanes.size()) lane = 0;
  }
  return count;
}

// What a poll that found nothing returns. Now and then it yields, and more rarely it looks whether the daemon is there.
int poll_empty(Context& context, Cq& cq, uint32_t polls) {
  constexpr uint32_t kYieldIfCrowded = 16, kYieldIfAlone = 2048, kLookForDaemon = 16384;
  if (polls % (cq.yielder.crowded() ? kYieldIfCrowded : kYieldIfAlone) == 0) {
    cq.yielder.yield();
  } else {
    ipc::relax();
  }
  if (polls % kLookForDaemon == 0 && context.daemon().daemon_gone() && !context.loss_reported.exchange(true)) {
    tell_user("the daemon has gone, so no more work will complete");
  }
  return context.loss_reported.load(std::memory_order_relaxed) ? fail(ipc::kDaemonGone, -1) : 0;
}

int poll_cq(ibv_cq* handle, int room, ibv_wc* out) {
  Cq& cq = *static_cast<Cq*>(handle);
  Context& context = Context::of(handle);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  std::unique_lock lock(cq.lock);
  const int count = drain(cq, room, out);
  const uint32_t empty_polls = cq.empty_polls = count == 0 ? cq.empty_polls + 1 : 0;
  lock.unlock();
  return count != 0 ? count : poll_empty(context, cq, empty_polls);
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  if (Context::of(handle).inherited()) return fail(ipc::kDaemonGone);
  // A read-modify-write, and so the fence that pairs with the worker's.
  ipc::CqShape::header(static_cast<Cq*>(handle)->memory.data())
      .armed.fetch_or(solicited_only != 0 ? ipc::kArmSolicited : ipc::kArmAny);
  return 0;
}

ibv_cq* create_cq(Context& context, int depth, void* user_context, ibv_comp_channel* channel) {
  ipc::require(channel == nullptr || channel->context == &context.context, EINVAL, "the channel is of another context");
  std::vector<ipc::Fd> fds;
  const ipc::CqCreated created = context.daemon().call(
      ipc::CreateCq{{}, static_cast<uint32_t>(depth), channel != nullptr ? static_cast<Channel*>(channel)->handle : 0},
      {}, &fds);
  auto cq = std::make_shared<Cq>();
  context.or_destroy<ipc::DestroyCq>(
      created.handle, [&] { cq->memory = ipc::Mapping::shared(only_fd(fds).get(), created.shape.bytes()); });
  for (uint32_t lane = 0; lane < created.shape.lanes; lane++) {
    cq->lanes.push_back({created.shape.lane(cq->memory.data(), lane)});
  }
  cq->context = &context.context;
  cq->channel = channel;
  cq->cq_context = user_context;
  cq->handle = created.handle;
  cq->cqe = static_cast<int>(created.shape.depth);
  context.keep(cq);
  const std::lock_guard lock(context.mutex);
  if (channel != nullptr) channel->refcnt++;
  return context.cqs[cq->handle] = cq.get();
}

void destroy_cq(Context& context, Cq& cq) {
  context.destroy<ipc::DestroyCq>(cq.handle);
  {
    const std::lock_guard lock(context.mutex);
    context.cqs.erase(cq.handle);
    if (cq.channel != nullptr) cq.channel->refcnt--;
  }
  await_acknowledgements(cq.mutex, cq.cond, cq.comp_events_completed, cq.completion_events);
  await_acknowledgements(cq.mutex, cq.cond, cq.async_events_completed, cq.async_events);
  context.forget(&cq);
}

}  // namespace

// Entries that are ready belong to the client until it consumes them, so the others can be moved up over the gaps.
void Cq::purge(uint32_t qpn) {
  if (Context::of(context).inherited()) return;
  const std::lock_guard guard(lock);
  Lane& lane = lanes[ipc::qp_owner(qpn, lanes.size())];
  uint32_t end = lane.consumed;
  while (ipc::is_ready(lane.ring.at(end), end)) end++;
  for (uint32_t index = end; index != lane.consumed;) {
    const ipc::Completion completion = lane.ring.at(--index).completion;
    if (completion.qpn != qpn) lane.ring.at(--end).completion = completion;
  }
  lane.consumed = end;
  lane.ring.header->consumed.store(end, std::memory_order_release);
}

void roced::lib::install_cq_ops(Context& context) {
  context.context.ops.poll_cq = poll_cq;
  context.context.ops.req_notify_cq = req_notify_cq;
}

ROCED_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  ROCED_FORWARD(context, ibv_create_comp_channel, context);
  return or_null([&]() -> ibv_comp_channel* {
    std::vector<ipc::Fd> fds;
    auto channel = std::make_shared<Channel>();
    channel->handle = Context::of(context).daemon().call(ipc::CreateChannel{}, {}, &fds).value;
    Context::of(context).or_destroy<ipc::DestroyChannel>(channel->handle, [&] { channel->pipe = only_fd(fds); });
    channel->context = context;
    channel->fd = channel->pipe.get();
    return Context::of(context).keep(std::move(channel));
  });
}

ROCED_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  ROCED_FORWARD(channel, ibv_destroy_comp_channel, channel);
  return errno_of([&] {
    Context::of(channel).destroy<ipc::DestroyChannel>(static_cast<Channel*>(channel)->handle);
    Context::of(channel).forget(static_cast<Channel*>(channel));
  });
}

ROCED_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* user_context, ibv_comp_channel* channel,
                                   int vector) {
  ROCED_FORWARD(context, ibv_create_cq, context, depth, user_context, channel, vector);
  if (vector < 0 || vector >= context->num_comp_vectors) return fail(EINVAL, nullptr);
  return or_null([&] { return create_cq(Context::of(context), depth, user_context, channel); });
}

ROCED_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  ROCED_FORWARD(cq, ibv_destroy_cq, cq);
  return errno_of([&] { destroy_cq(Context::of(cq), *static_cast<Cq*>(cq)); });
}
