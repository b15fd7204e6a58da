// Completion events and asynchronous events. Both arrive through pipes, which the program may poll or make
// non-blocking. An event for an object that has since been destroyed is skipped.
#include "lib/events.h"

#include "lib/cq.h"
#include "lib/qp.h"

using namespace roced;
using namespace roced::lib;

namespace {

// Does not retry after a signal: programs rely on EINTR to end their wait.
bool read_event(int fd, ipc::Event& event) {
  const ssize_t size = read(fd, &event, sizeof event);
  if (size == 0) errno = ipc::kDaemonGone;
  return size == sizeof event;
}

void acknowledge(pthread_mutex_t& mutex, pthread_cond_t& changed, uint32_t& acknowledged, uint32_t count) {
  pthread_mutex_lock(&mutex);
  acknowledged += count;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

// Returns false if the object has gone.
bool resolve(Context& context, const ipc::Event& event, ibv_async_event& out) {
  const std::lock_guard lock(context.mutex);
  out.event_type = static_cast<ibv_event_type>(event.type);
  if (out.event_type == IBV_EVENT_CQ_ERR) {
    const auto cq = context.cqs.find(event.handle);
    if (cq == context.cqs.end()) return false;
    cq->second->async_events++;
    out.element.cq = cq->second;
  } else {
    const auto qp = context.qps.find(event.handle);
    if (qp == context.qps.end()) return false;
    qp->second->async_events++;
    out.element.qp = &qp->second->qp_base;
  }
  return true;
}

bool names_our_qp(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED: return is_ours(event.element.qp);
    default: return false;
  }
}

}  // namespace

void roced::lib::await_acknowledgements(pthread_mutex_t& mutex, pthread_cond_t& changed, const uint32_t& acknowledged,
                                        uint32_t given) {
  pthread_mutex_lock(&mutex);
  while (static_cast<int32_t>(given - acknowledged) > 0) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

ROCED_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** user_context) {
  ROCED_FORWARD(channel, ibv_get_cq_event, channel, cq, user_context);
  Context& context = Context::of(channel);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  for (ipc::Event event{}; read_event(channel->fd, event);) {
    const std::lock_guard lock(context.mutex);
    const auto found = context.cqs.find(event.handle);
    if (found == context.cqs.end()) continue;
    found->second->completion_events++;
    *cq = found->second;
    *user_context = found->second->cq_context;
    return 0;
  }
  return -1;
}

ROCED_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  ROCED_FORWARD(cq, ibv_ack_cq_events, cq, count);
  acknowledge(cq->mutex, cq->cond, cq->comp_events_completed, count);
}

ROCED_EXPORT int ibv_get_async_event(ibv_context* handle, ibv_async_event* out) {
  ROCED_FORWARD(handle, ibv_get_async_event, handle, out);
  Context& context = Context::of(handle);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  for (ipc::Event event{}; read_event(handle->async_fd, event);) {
    if (resolve(context, event, *out)) return 0;
  }
  if (errno != ipc::kDaemonGone || context.fatal_event_given.exchange(true)) return -1;
  *out = {{}, IBV_EVENT_DEVICE_FATAL};
  return 0;
}

ROCED_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  if (names_our_qp(*event)) {
    acknowledge(event->element.qp->mutex, event->element.qp->cond, event->element.qp->events_completed, 1);
  } else if (event->event_type == IBV_EVENT_CQ_ERR && is_ours(event->element.cq)) {
    acknowledge(event->element.cq->mutex, event->element.cq->cond, event->element.cq->async_events_completed, 1);
  } else {
    ROCED_SYSTEM(ibv_ack_async_event)(event);
  }
}
