// Completion events and asynchronous events. An event for an object that another thread is destroying is skipped.
#include "lib/verbs/events.h"

#include "lib/check/check.h"
#include "lib/datapath/daemon_gone.h"
#include "lib/objects/qp.h"
#include "lib/objects/srq.h"

using namespace roced;
using namespace roced::lib;

namespace {

using ipc::Subject;
using ipc::subject_of;

void acknowledge(pthread_mutex_t& mutex, pthread_cond_t& changed, uint32_t& acknowledged, uint32_t count) {
  pthread_mutex_lock(&mutex);
  acknowledged += count;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

// Counts the event against its object, and names that. Returns false if the object has gone.
template <class Object, class Public>
bool name_subject(const std::unordered_map<uint32_t, Object*>& objects, uint32_t handle, Public*& out) {
  const auto found = objects.find(handle);
  if (found == objects.end()) return false;
  found->second->async_events++;
  out = reinterpret_cast<Public*>(found->second);
  return true;
}

bool resolve(Context& context, const ipc::Event& event, ibv_async_event& out) {
  const std::lock_guard lock(context.mutex);
  out.event_type = static_cast<ibv_event_type>(event.type);
  switch (subject_of(out.event_type)) {
    case Subject::kCq: return name_subject(context.cqs, event.handle, out.element.cq);
    case Subject::kQp: return name_subject(context.qps, event.handle, out.element.qp);
    case Subject::kSrq: return name_subject(context.srqs, event.handle, out.element.srq);
    case Subject::kOther: break;
  }
  out.element.port_num = static_cast<int>(event.handle);
  return true;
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
  ROCED_MAY_FAIL(ibv_get_cq_event, channel, -1);
  Context& context = Context::of(channel);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  mark_written(cq);
  mark_written(user_context);
  for (ipc::Event event{}; static_cast<Channel*>(channel)->events.next(channel->fd, event);) {
    const std::lock_guard lock(context.mutex);
    const auto found = context.cqs.find(event.handle);
    if (found == context.cqs.end()) continue;
    found->second->completion_events++;
    *cq = found->second->plain();
    *user_context = found->second->cq_context;
    return 0;
  }
  if (errno != ipc::kDaemonGone) return -1;
  Cq* flushed = take_last_event(context, *channel);
  if (flushed == nullptr) return fail(ipc::kDaemonGone, -1);
  *cq = flushed->plain();
  *user_context = flushed->cq_context;
  return 0;
}

ROCED_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  ROCED_FORWARD(cq, ibv_ack_cq_events, cq, count);
  acknowledge(cq->mutex, cq->cond, cq->comp_events_completed, count);
}

ROCED_EXPORT int ibv_get_async_event(ibv_context* handle, ibv_async_event* out) {
  ROCED_FORWARD(handle, ibv_get_async_event, handle, out);
  ROCED_MAY_FAIL(ibv_get_async_event, handle, -1);
  Context& context = Context::of(handle);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  mark_written(out);
  for (ipc::Event event{}; context.async_events.next(handle->async_fd, event);) {
    check::note_event(context);
    if (resolve(context, event, *out)) return 0;
  }
  if (errno != ipc::kDaemonGone || context.fatal_event_given.exchange(true)) return -1;
  check_daemon_gone(context);
  *out = {{}, IBV_EVENT_DEVICE_FATAL};
  return 0;
}

ROCED_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  const Subject subject = subject_of(event->event_type);
  const auto& element = event->element;
  if (subject == Subject::kQp && is_ours(element.qp)) {
    acknowledge(element.qp->mutex, element.qp->cond, element.qp->events_completed, 1);
  } else if (subject == Subject::kSrq && is_ours(element.srq)) {
    acknowledge(element.srq->mutex, element.srq->cond, element.srq->events_completed, 1);
  } else if (subject == Subject::kCq && is_ours(element.cq)) {
    acknowledge(element.cq->mutex, element.cq->cond, element.cq->async_events_completed, 1);
  } else {
    ROCED_SYSTEM(ibv_ack_async_event)(event);
  }
}
