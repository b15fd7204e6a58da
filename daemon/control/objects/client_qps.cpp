#include "daemon/control/objects/client_qps.h"

#include "daemon/transport/modify.h"

namespace roced::control {
namespace {

wire::Service service_for(uint32_t type) {
  if (type == IBV_QPT_RC) return wire::Service::kRc;
  if (type == IBV_QPT_UC) return wire::Service::kUc;
  if (type == IBV_QPT_XRC_SEND) return wire::Service::kXrc;
  ipc::require(type == IBV_QPT_UD, EOPNOTSUPP, "only RC, UC, UD and XRC QPs are supported");
  return wire::Service::kUd;
}

ipc::QpShape ring_shape(ipc::QpShape asked, const ClientSrqs::Srq* srq) {
  if (srq != nullptr) {
    asked.receive_depth = 0;
    asked.receive_sges = srq->shape.sges;
  }
  return asked.rounded();
}

// Null stands for no SRQ.
std::array<const void*, 3> queues_of(const ClientQps::Qp& qp) {
  return {qp.send_cq.get(), qp.receive_cq.get(), qp.srq.get()};
}

}  // namespace

void ClientQps::place(const Qp& qp) {
  const WorkerPool& workers = base_.shared.workers;
  WorkerSet sharers;
  for (const void* queue : queues_of(qp)) {
    for (uint32_t worker = 0; queue != nullptr && worker < workers.size(); worker++)
      sharers[worker] = sharers[worker] || users_[queue][worker] != 0;
  }
  const WorkerPool::Command attach = [&](WorkerState state) { state.scheduler.attach(*qp.state); };
  for (;;) {
    qp.state->number = placement_.take(base_.device, sharers, base_.lanes);
    const uint32_t worker = qp.state->lane = workers.owner_of(qp.state->number);
    // One that turns out to be stalled is not chosen again, unless all are.
    if (workers.is_stalled(worker)) {
      base_.workers.include(worker);
      workers.call(worker, attach);
    } else if (!base_.workers.try_include(worker) || !workers.try_call(worker, attach)) {
      placement_.give_back(base_.device, qp.state->number);
      continue;
    }
    return note_placed(qp);
  }
}

void ClientQps::note_placed(const Qp& qp) {
  base_.workers.set_may_ring(qp.state->number, qp.state->lane,
                             !qp.state->is_xrc_target());  // that may outlive the context
  for (const void* queue : queues_of(qp)) {
    if (queue != nullptr) users_[queue][base_.shared.workers.worker_of(qp.state->lane)]++;
  }
}

void ClientQps::place(const Qp& qp, const Seat& seat) {
  const uint32_t worker = base_.shared.workers.worker_of(seat.lane);
  qp.state->number = seat.number;
  qp.state->lane = seat.lane;
  base_.workers.include(seat.lane);
  placement_.adopt(base_.device, seat.number, worker);
  base_.shared.workers.held(worker).scheduler.adopt(*qp.state);
  note_placed(qp);
}

void ClientQps::unplace(const Qp& qp) {
  if (qp.state->is_xrc_target()) return;
  base_.workers.set_may_ring(qp.state->number, qp.state->lane, false);
  placement_.give_back(base_.device, qp.state->number);
  for (const void* queue : queues_of(qp)) {
    const auto found = users_.find(queue);
    if (found == users_.end()) continue;
    found->second[base_.shared.workers.worker_of(qp.state->lane)]--;
    if (std::ranges::max(found->second) == 0) users_.erase(found);
  }
}

void ClientQps::clear() {
  for_each_on_owner([&](WorkerState state, worker::ScheduledQp& qp) {
    if (qp.is_xrc_target()) return;
    for (auto at = memberships_.lower_bound({qp.handle, {}}); at != memberships_.end() && at->first == qp.handle;
         ++at) {
      state.scheduler.qps().leave(qp, at->second);
    }
    state.scheduler.detach(qp);
  });
  for (const auto& [handle, group] : std::exchange(memberships_, {}))
    base_.shared.devices.groups.leave(base_.device, group, *base_.shared.user);
  for (const auto& [handle, qp] : qps_.all()) unplace(*qp);
  qps_.clear();
}

void ClientQps::on_owner(const Qp& qp, const std::function<void(WorkerState)>& command) const {
  base_.shared.workers.call(base_.shared.workers.owner_of(qp.state->number), command);
}

void ClientQps::for_each_on_owner(const std::function<void(WorkerState, worker::ScheduledQp&)>& command) const {
  constexpr int kAtOnce = 256;
  for (auto first = qps_.all().begin(), last = first; first != qps_.all().end(); first = last) {
    std::ranges::advance(last, kAtOnce, qps_.all().end());
    base_.workers.on_each([&](WorkerState state) {
      for (auto at = first; at != last; ++at) {
        worker::ScheduledQp& qp = *at->second->state;
        if (base_.shared.workers.owner_of(qp.number) == state.runtime.worker) command(state, qp);
      }
    });
  }
}

void ClientQps::set_up(Qp& qp, uint32_t handle, wire::Service service, bool signal_all,
                       const ipc::QpShape& shape) const {
  qp.state = std::make_unique<worker::ScheduledQp>(
      qp.rings.data(), transport::QpSetup{.actor = {qp.pd->id, base_.shared.keys.new_qp_id()},
                                          .number = {},
                                          .handle = handle,
                                          .service = service,
                                          .signal_all = signal_all,
                                          .link = transport::wire_link(base_.device.number),
                                          .scratch = &qp.scratch.as<transport::Scratch>(),
                                          .shape = shape,
                                          .send_cq = *qp.send_cq->queue,
                                          .receive_cq = *qp.receive_cq->queue,
                                          .srq = qp.srq ? &*qp.srq->queue : nullptr,
                                          .addresses = addresses_.book(),
                                          .events = base_.async_events,
                                          .engine = base_.copies.engine(),
                                          .congestion = service != wire::Service::kUd ? congestion() : nullptr,
                                          .tenant = base_.shared.user->tenant});
}

ipc::QpCreated ClientQps::serve(const ipc::CreateQp& request) {
  const wire::Service service = service_for(request.type);
  const std::shared_ptr<ClientSrqs::Srq> srq = request.srq != 0 ? srqs_.srqs().at(request.srq) : nullptr;
  const uint32_t most_sends = check_qp(base_.limits, request);
  const ipc::QpShape shape = ring_shape(request.shape, srq.get());
  const uint32_t handle = qps_.reserve();
  const auto qp = std::make_shared<Qp>(Qp{count_.take(), base_.pds.at(request.pd), cqs_.cqs().at(request.send_cq),
                                          cqs_.cqs().at(request.receive_cq), srq, base_.rings.take(shape.bytes()),
                                          base_.scratch.take(transport::Scratch::bytes(shape))});
  set_up(*qp, handle, service, request.signal_all != 0, shape);
  qps_.put(handle, qp);
  place(*qp);
  const wire::Qpn number = qp->state->number;
  return {handle, value(number), qp->state->lane, most_sends, shape, qp->rings.place()};
}

ipc::Done ClientQps::serve(const ipc::ModifyQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  ipc::require((request.mask & IBV_QP_QKEY) == 0 || request.attributes.qkey >> 31 == 0 || privileged_, EPERM,
               "only root and the daemon's own user may set a Q_Key with the top bit");
  ipc::require(!qp.state->is_xrc_target() || (request.sends_posted | request.receives_posted) == 0, EINVAL,
               "an XRC receive QP has no queues");
  check_attributes(base_.limits, request);
  std::optional<transport::Path> path;
  if ((request.mask & IBV_QP_AV) != 0) path = base_.find_path(request.attributes.ah_attr);
  ipc::require(!path || !path->route.destination.is_multicast(), EINVAL,
               "a connection cannot lead to a multicast group");
  const auto next = std::bit_cast<uint32_t>(request.attributes.qp_state);  // any number
  if ((request.mask & IBV_QP_STATE) != 0 && (next == IBV_QPS_ERR || next == IBV_QPS_RESET))
    base_.copies.let_posted_work_start(qp.state->lane);
  transport::ModifyResult result;
  ClientCopies::Engines busy;
  on_owner(qp, [&](WorkerState state) {
    busy = ClientCopies::busy_for(*qp.state);
    result = transport::modify(state.runtime, *qp.state, request, path, base_.device.mtu);
    state.scheduler.activate(*qp.state);
    if (qp.state->state() != IBV_QPS_RESET && qp.state->state() != IBV_QPS_ERR) busy.clear();
  });
  ipc::require(result.error == 0, result.error, result.reason.c_str());
  base_.copies.await_jobs(busy);
  return {};
}

ibv_qp_attr ClientQps::serve(const ipc::QueryQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  ibv_qp_attr attributes{};
  on_owner(qp, [&](WorkerState /*unused*/) { attributes = transport::query(*qp.state); });
  if (qp.state->service == wire::Service::kUd) attributes.path_mtu = base_.device.mtu;
  return attributes;
}

ipc::Done ClientQps::serve(const ipc::AttachGroup& request) {
  const Qp& qp = *qps_.at(request.qp);
  const wire::Gid group{request.group};
  ipc::require(qp.state->service == wire::Service::kUd, EINVAL, "only a UD QP can join a multicast group");
  ipc::require(group.is_multicast(), EINVAL, "the GID is not a multicast address");
  if (memberships_.contains({request.qp, group})) return {};
  base_.shared.devices.groups.require_room(base_.device, group, *base_.shared.user);
  base_.shared.devices.groups.join(base_.device, group, *base_.shared.user);
  memberships_.emplace(request.qp, group);
  on_owner(qp, [&](WorkerState state) { state.scheduler.qps().join(*qp.state, group); });
  return {};
}

ipc::Done ClientQps::serve(const ipc::DetachGroup& request) {
  const Qp& qp = *qps_.at(request.qp);
  const wire::Gid group{request.group};
  ipc::require(memberships_.erase({request.qp, group}) != 0, EINVAL, "the QP is not in that group");
  on_owner(qp, [&](WorkerState state) { state.scheduler.qps().leave(*qp.state, group); });
  base_.shared.devices.groups.leave(base_.device, group, *base_.shared.user);
  return {};
}

ipc::Done ClientQps::serve(const ipc::DestroyQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  const auto membership = memberships_.lower_bound({request.handle, {}});
  ipc::require(membership == memberships_.end() || membership->first != request.handle, EBUSY,
               "the QP is still in a multicast group");
  base_.copies.let_posted_work_start(qp.state->lane);
  std::shared_ptr<Qp> removed = qps_.remove(request.handle);  // first, so that no later command names it
  if (!qp.state->is_xrc_target()) {
    ClientCopies::Engines busy;
    on_owner(qp, [&](WorkerState state) {
      busy = ClientCopies::busy_for(*qp.state);
      state.scheduler.detach(*qp.state);
    });
    of_destroyed_.add(qp.state->counters);
    unplace(qp);
    base_.copies.await_jobs(busy);
  }
  removed.reset();  // an XRC target goes on for others, and raises events here until this
  base_.async_events.discard(ipc::Subject::kQp, request.handle);
  return {};
}

// A QP's address changes only at this context's command, so this thread may read it, unless other contexts share the
// QP.
void ClientQps::refresh_paths() {
  for (const auto& [handle, qp] : qps_.all()) {
    worker::ScheduledQp& connection = *qp->state;
    const bool shared = connection.is_xrc_target();
    const ibv_ah_attr address = shared ? serve(ipc::QueryQp{{}, handle}).ah_attr : connection.address;
    if (address.is_global == 0) continue;
    try {
      const transport::Path path = base_.find_path(address);
      if (!shared && !transport::is_new_route(connection, path)) continue;
      on_owner(*qp, [&](WorkerState state) {
        if (!transport::is_new_route(connection, path)) return;
        transport::set_path(connection, path);
        state.scheduler.activate(connection);
      });
    } catch (const ipc::Error&) {
      continue;
    }
  }
}

void ClientQps::Traffic::add(const transport::QpCounters& counters) {
  sent = {sent.frames + counters.sent.frames, sent.bytes + counters.sent.bytes};
  received = {received.frames + counters.received.frames, received.bytes + counters.received.bytes};
}

void ClientQps::try_each_on_owner(const std::function<void(const worker::ScheduledQp&)>& visit) const {
  constexpr size_t kAtOnce = 256;
  const WorkerPool& workers = base_.shared.workers;
  std::vector<std::vector<const worker::ScheduledQp*>> by_worker(workers.size());
  for (const auto& [handle, qp] : qps_.all()) {
    if (!qp->state->is_xrc_target()) by_worker[workers.owner_of(qp->state->number)].push_back(qp->state.get());
  }
  for (uint32_t worker = 0; worker < workers.size(); worker++) {
    for (std::span rest(by_worker[worker]); !rest.empty();) {
      const std::span some = rest.first(std::min(rest.size(), kAtOnce));
      workers.try_call(worker, [&](WorkerState /*unused*/) {
        for (const worker::ScheduledQp* qp : some) visit(*qp);
      });
      rest = rest.subspan(some.size());
    }
  }
}

ClientQps::Traffic ClientQps::traffic() const {
  Traffic total = of_destroyed_;
  try_each_on_owner([&](const worker::ScheduledQp& qp) { total.add(qp.counters); });
  if (total.sent.bytes >= reported_.sent.bytes) reported_.sent = total.sent;
  if (total.received.bytes >= reported_.received.bytes) reported_.received = total.received;
  return reported_;
}

const ClientQps::Qp* ClientQps::find(wire::Qpn number) const {
  const auto found = std::ranges::find(qps_.all(), number, [](const auto& item) { return item.second->state->number; });
  return found != qps_.all().end() ? found->second.get() : nullptr;
}

bool ClientQps::try_on_owner(const Qp& qp,
                             const std::function<void(WorkerState, worker::ScheduledQp&)>& command) const {
  const WorkerPool& workers = base_.shared.workers;
  bool attached = false;
  workers.try_call(workers.owner_of(qp.state->number), [&](WorkerState state) {
    if ((attached = state.scheduler.qps().has(*qp.state))) command(state, *qp.state);
  });
  return attached;
}

}  // namespace roced::control
