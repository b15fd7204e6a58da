#include "daemon/control/client_queues.h"

#include <arpa/inet.h>

namespace roced::control {

using ipc::require;
using State = worker::Worker::State;

struct ClientQueues::Channel {
  Quota::Charge charge;
  EventPipe pipe;
};

struct ClientQueues::Cq {
  Quota::Charge count, bytes;
  std::shared_ptr<Channel> channel;
  ipc::Mapping memory;
  std::optional<transport::CompletionQueue> queue = std::nullopt;
};

struct ClientQueues::Qp {
  Quota::Charge count, bytes;
  std::shared_ptr<Pd> pd;
  std::shared_ptr<Cq> send_cq, receive_cq;
  ipc::Mapping memory;
  uint32_t worker = 0;
  std::unique_ptr<worker::ScheduledQp> state = nullptr;  // the worker's, apart from what never changes
};

ClientQueues::ClientQueues(Nic& nic, const net::Device& device, const Handles<Pd>& pds, Fds& fds)
    : nic_(nic),
      device_(device),
      pds_(pds),
      channel_count_(nic.channels, ipc::kMaxChannels),
      cq_count_(nic.cqs, ipc::kMaxCqs),
      qp_count_(nic.qps, ipc::kMaxQps),
      bytes_(nic.queue_bytes, 4ULL << 30),
      doorbells_(share("roced-doorbells", nic.workers.size() * sizeof(ipc::Doorbell), fds)),
      async_events_(fds, nic.lost_events) {
  for (uint32_t worker = 0; worker < nic_.workers.size(); worker++) {
    wake_fds_.push_back(nic_.exchange.sleeper(worker).open_wake_fd());
    fds.push_back(ipc::Fd::checked(fcntl(wake_fds_.back().get(), F_DUPFD_CLOEXEC, 0), "dup"));
  }
  for (uint32_t worker = 0; worker < nic_.workers.size(); worker++) {
    nic_.workers[worker]->call([&](State state) { state.sleeper.add(doorbell(worker)); });
  }
}

ClientQueues::~ClientQueues() {
  for (uint32_t worker = 0; worker < nic_.workers.size(); worker++) {
    nic_.workers[worker]->call([&](State state) {
      state.sleeper.remove(doorbell(worker));
      for (const auto& [handle, qp] : qps_.all()) {
        if (qp->worker == worker) state.scheduler.detach(*qp->state);
      }
    });
    nic_.exchange.sleeper(worker).close_wake_fd(wake_fds_[worker]);
  }
  for (const auto& [handle, qp] : qps_.all()) nic_.qp_numbers.give_back(qp->state->number);
}

ipc::Mapping ClientQueues::share(const char* name, size_t bytes, Fds& fds) {
  fds.push_back(ipc::make_sealed_memory(name, bytes));
  return ipc::Mapping::shared(fds.back().get(), bytes);
}

ipc::Doorbell& ClientQueues::doorbell(uint32_t worker) const {
  return reinterpret_cast<ipc::Doorbell*>(doorbells_.data())[worker];
}

ipc::Handle ClientQueues::serve(const ipc::CreateChannel& /*request*/, Fds& fds) {
  const uint32_t handle = channels_.reserve();
  channels_.put(handle, std::shared_ptr<Channel>(new Channel{channel_count_.take(), EventPipe(fds, nic_.lost_events)}));
  return {handle};
}

ipc::Done ClientQueues::serve(const ipc::DestroyChannel& request) {
  channels_.remove(request.handle);
  return {};
}

ipc::CqCreated ClientQueues::serve(const ipc::CreateCq& request, Fds& fds) {
  require(request.depth >= 1 && request.depth <= ipc::kMaxCqDepth, EINVAL, "cqe must be from 1 to max_cqe");
  const ipc::CqShape shape{std::bit_ceil(request.depth), static_cast<uint32_t>(nic_.workers.size())};
  const uint32_t handle = cqs_.reserve();
  const std::shared_ptr<Cq> cq(new Cq{cq_count_.take(), bytes_.take(shape.bytes()),
                                      request.channel != 0 ? channels_.at(request.channel) : nullptr,
                                      share("roced-cq", shape.bytes(), fds)});
  cq->queue.emplace(cq->memory.data(), shape, handle, async_events_, cq->channel ? &cq->channel->pipe : nullptr);
  cqs_.put(handle, cq);
  return {handle, shape};
}

ipc::Done ClientQueues::serve(const ipc::DestroyCq& request) {
  cqs_.remove(request.handle);
  return {};
}

ipc::QpCreated ClientQueues::serve(const ipc::CreateQp& request, Fds& fds) {
  const ipc::QpShape& asked = request.shape;
  require(std::max(asked.send_depth, asked.receive_depth) <= ipc::kMaxQueueDepth, EINVAL, "a depth is above max_qp_wr");
  require(std::max(asked.send_sges, asked.receive_sges) <= ipc::kMaxSges, EINVAL, "an SGE count is above max_sge");
  require(asked.max_inline <= ipc::kMaxInline, EINVAL, "max_inline_data is above 1024");
  const ipc::QpShape shape = asked.rounded();
  const uint32_t handle = qps_.reserve();
  const std::shared_ptr<Qp> qp(new Qp{
      qp_count_.take(), bytes_.take(shape.bytes() + transport::SendQueue::private_bytes(shape)), pds_.at(request.pd),
      cqs_.at(request.send_cq), cqs_.at(request.receive_cq), share("roced-qp", shape.bytes(), fds)});
  qp->state = std::make_unique<worker::ScheduledQp>(transport::QpSetup{.actor = {qp->pd->id, keys::QpId{nic_.new_id()}},
                                                                       .number = {},
                                                                       .handle = handle,
                                                                       .signal_all = request.signal_all != 0,
                                                                       .memory = qp->memory.data(),
                                                                       .shape = shape,
                                                                       .send_cq = *qp->send_cq->queue,
                                                                       .receive_cq = *qp->receive_cq->queue,
                                                                       .events = async_events_});
  qps_.put(handle, qp);
  qp->state->number = nic_.qp_numbers.take();
  qp->worker = nic_.exchange.owner_of(qp->state->number);
  nic_.workers[qp->worker]->call([&](State state) { state.scheduler.attach(*qp->state); });
  return {handle, value(qp->state->number), qp->worker, shape};
}

transport::Path ClientQueues::find_path(const ibv_ah_attr& address) const {
  require(address.is_global != 0, EINVAL,
          "RoCE needs a GID: set ah_attr.is_global (for the pingpong tools, pass -g 0)");
  require(address.grh.sgid_index == 0, EINVAL, "the only GID index is 0");
  if (const std::optional<transport::Path> path = nic_.network.find_path(device_, address.grh)) return *path;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, address.grh.dgid.raw, text.data(), text.size());
  throw ipc::Error(ENETUNREACH, device_.name + " has no route to " + text.data());
}

ipc::Done ClientQueues::serve(const ipc::ModifyQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  std::optional<transport::Path> path;
  if ((request.mask & IBV_QP_AV) != 0) path = find_path(request.attributes.ah_attr);
  transport::ModifyResult result;
  nic_.workers[qp.worker]->call([&](State state) {
    result = transport::modify(state.context, *qp.state, request, path);
    state.scheduler.activate(*qp.state);
  });
  require(result.error == 0, result.error, result.reason);
  return {};
}

ibv_qp_attr ClientQueues::serve(const ipc::QueryQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  ibv_qp_attr attributes{};
  nic_.workers[qp.worker]->call([&](State /*unused*/) { attributes = transport::query(*qp.state); });
  return attributes;
}

ipc::Done ClientQueues::serve(const ipc::DestroyQp& request) {
  const Qp& qp = *qps_.at(request.handle);
  nic_.workers[qp.worker]->call([&](State state) { state.scheduler.detach(*qp.state); });
  nic_.qp_numbers.give_back(qp.state->number);
  qps_.remove(request.handle);
  return {};
}

std::optional<wire::Qpn> ClientQueues::number_of(keys::QpId id) const {
  for (const auto& [handle, qp] : qps_.all()) {
    if (qp->state->actor.qp == id) return qp->state->number;
  }
  return std::nullopt;
}

}  // namespace roced::control
