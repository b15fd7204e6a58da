#include "lib/cm/events.h"

#include <algorithm>

#include "lib/cm/addresses.h"
#include "lib/cm/multicast.h"
#include "lib/cm/qp.h"

namespace roced::rdmacm {
namespace {

const char kEventMark = 0;

bool is_our_event(const rdma_cm_event* event) { return static_cast<const Event*>(event)->mark == &kEventMark; }

void copy_parameters(const Id& id, const ipc::CmNextEvent& next, Event& event) {
  const ipc::CmParameters& from = next.event.parameters;
  std::ranges::copy(from.private_data, event.data.begin());
  const uint8_t size = from.private_bytes;
  const void* data = size != 0 ? event.data.data() : nullptr;
  if (id.qp_type == IBV_QPT_UD) {
    event.param.ud = {data, size, ah_attributes(next.route, next.route.remote_gid), from.qpn, next.event.qkey};
  } else {
    event.param.conn = {data,
                        size,
                        from.responder_resources,
                        from.initiator_depth,
                        from.flow_control,
                        from.retry_count,
                        from.rnr_retry_count,
                        from.srq,
                        from.qpn};
  }
}

// A request that this process has no room for is refused, and the program never hears of it.
bool take_request(Id& listener, const ipc::CmNextEvent& next, Event& event) {
  Session& session = listener.session;
  if (errno_of([&] { session.device(next.route.device, true); }) != 0) {
    listener.events().settle(session.call(ipc::CmDestroyId{{}, next.event.id}));
    return false;
  }
  Id& id = Id::create_child(listener, next.event.id);
  id.learn(next.route);
  id.asked_responder_resources = next.event.parameters.responder_resources;
  id.asked_initiator_depth = next.event.parameters.initiator_depth;
  id.most_reads = next.event.most_reads;
  event.id = &id;
  event.listen_id = &listener;
  return true;
}

// An id with a QP of its own finishes the handshake itself.
void take_response(Id& id, Event& event) {
  if (id.qp == nullptr) return;
  const int error = errno_of([&] {
    connect_qp(id);
    id.session.call(ipc::CmEstablish{{}, id.handle});
  });
  event.event = error == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  event.status = -error;
  if (error == 0) return;
  id.failed = true;
  fail_qp(id);
  errno_of([&] { id.session.call(ipc::CmReject{{}, id.handle, 0, {}}); });
}

// These three return false if there is nothing for the program after all.
bool from_daemon(Channel& channel, Event& event) {
  const ipc::CmNextEvent next = channel.take_from_daemon();
  const auto found = channel.session.ids.find(next.event.listener != 0 ? next.event.listener : next.event.id);
  if (found == channel.session.ids.end()) return false;
  Id& id = *found->second;
  event.id = event.holder = &id;
  event.event = static_cast<rdma_cm_event_type>(next.event.type);
  event.status = next.event.status;
  if (ipc::is_raised_by_client(next.event.type)) {
    std::memcpy(&event.param, next.event.argument.data(), next.event.argument.size());
    return true;
  }
  copy_parameters(id, next, event);
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      event.status = -errno_of([&] { id.learn(next.route); });
      if (event.status != 0) event.event = RDMA_CM_EVENT_ADDR_ERROR;
      return true;
    case RDMA_CM_EVENT_CONNECT_REQUEST: return take_request(id, next, event);
    case RDMA_CM_EVENT_CONNECT_RESPONSE: take_response(id, event); return true;
    case RDMA_CM_EVENT_REJECTED: fail_qp(id); return !id.failed;
    case RDMA_CM_EVENT_MULTICAST_JOIN: return finish_join(id, next, event);
    default: return true;
  }
}

bool from_system(Channel& channel, Event& event) {
  rdma_cm_event* real = nullptr;
  if (ROCED_CM_SYSTEM(rdma_get_cm_event, channel.twin, &real) != 0) {
    if (errno != EAGAIN) ipc::throw_errno("rdma_get_cm_event");
    return false;
  }
  static_cast<rdma_cm_event&>(event) = *real;
  // A join's private data is the program's own pointer, and has no length.
  if (const uint8_t size = real->param.conn.private_data_len; size != 0) {
    std::memcpy(event.data.data(), real->param.conn.private_data, size);
    event.param.conn.private_data = event.data.data();
  }
  const bool request = real->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  event.holder = static_cast<Id*>((request ? real->listen_id : real->id)->context);
  Id& id = request ? Id::create_child(*event.holder, 0) : *event.holder;
  if (request) {
    id.twin = real->id;
    id.twin->context = &id;
    id.handed_over = true;
    event.listen_id = event.holder;
  }
  id.mirror_twin();
  event.id = &id;
  ROCED_CM_SYSTEM(rdma_ack_cm_event, real);
  return true;
}

// Each id hears once that its device has gone. After that, waiting fails.
bool from_nowhere(Channel& channel, Event& event) {
  for (const auto& [handle, id] : channel.session.ids) {
    if (id->channel != &channel || id->handed_over || std::exchange(id->removed, true)) continue;
    event.id = event.holder = id;
    event.event = RDMA_CM_EVENT_DEVICE_REMOVAL;
    event.status = id->synchronous != 0 ? -ipc::kDaemonGone : 0;
    return true;
  }
  if (channel.forget_daemon()) return false;
  throw ipc::Error(ipc::kDaemonGone, "the daemon has gone");
}

}  // namespace

Event& next_event(Channel& channel) {
  for (;;) {
    const Channel::Source source = channel.await();
    const Uncancellable whole;
    auto event = std::make_unique<Event>();
    const auto take = source == Channel::Source::kDaemon   ? from_daemon
                      : source == Channel::Source::kSystem ? from_system
                                                           : from_nowhere;
    std::unique_lock lock(channel.session.mutex);
    if (channel.closed || !take(channel, *event)) continue;
    event->mark = &kEventMark;
    event->holder->unacknowledged++;
    lock.unlock();
    if (event->listen_id == nullptr || event->holder->synchronous == 0) return *event.release();
    // A synchronous listener's requests are synchronous too, so each needs a channel of its own.
    Id& id = Id::of(event->id);
    if (errno_of([&] { id.migrate(nullptr); }) == 0) return *event.release();
    id.destroy();
    acknowledge(*event.release());
  }
}

void acknowledge(Event& event) {
  const std::unique_ptr<Event> owned(&event);
  Session& session = event.holder->session;
  const std::lock_guard lock(session.mutex);
  event.holder->unacknowledged--;
  session.acknowledged.notify_all();
}

void pass_to(Event& event, Id& id) {
  const std::lock_guard lock(id.session.mutex);
  std::exchange(event.holder, &id)->unacknowledged--;
  id.unacknowledged++;
  id.session.acknowledged.notify_all();
}

void Id::drop_event() {
  if (event != nullptr) acknowledge(*static_cast<Event*>(std::exchange(event, nullptr)));
}

void Id::complete() {
  drop_event();
  event = &next_event(events());
  if (event->status == 0) return;
  const bool refused = event->event == RDMA_CM_EVENT_REJECTED || event->status > 0;
  throw ipc::Error(refused ? ECONNREFUSED : -event->status,
                   std::string(rdma_event_str(event->event)) + ", status " + std::to_string(event->status));
}

}  // namespace roced::rdmacm

using namespace roced;
using namespace roced::rdmacm;

ROCED_EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  ROCED_CM_MAY_FAIL(rdma_get_cm_event, nullptr, -1);
  if (channel == nullptr || event == nullptr) return lib::fail(EINVAL, -1);
  const std::shared_ptr<Channel> ours = Channel::find(channel);
  if (!ours) return ROCED_CM_SYSTEM(rdma_get_cm_event, channel, event);
  const Channel::Reader reader(*ours);
  if (ours->would_block()) return lib::fail(EAGAIN, -1);
  return status_of([&] { *event = &next_event(*ours); });
}

ROCED_EXPORT int rdma_ack_cm_event(rdma_cm_event* event) {
  ROCED_CM_MAY_FAIL(rdma_ack_cm_event, nullptr, -1);
  if (event == nullptr) return lib::fail(EINVAL, -1);
  if (!is_our_event(event)) return ROCED_CM_SYSTEM(rdma_ack_cm_event, event);
  acknowledge(*static_cast<Event*>(event));
  return 0;
}
