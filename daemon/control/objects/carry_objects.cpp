// The outline and the progress of each kind of object. See carry.h.
#include "daemon/control/objects/client.h"
#include "daemon/keys/carry.h"
#include "daemon/transport/carry.h"

namespace roced::control {
namespace {

template <class Object, class Visit>
void for_each_prefetched(const std::vector<Object*>& objects, Visit visit) {
  constexpr size_t kAhead = 2 + 2048 / sizeof(Object);
  for (size_t i = 0; i < objects.size(); i++) {
    const auto* later = reinterpret_cast<const uint8_t*>(objects[std::min(i + kAhead, objects.size() - 1)]);
    for (size_t offset = 0; offset < sizeof(Object); offset += 64) __builtin_prefetch(later + offset);
    visit(*objects[i]);
  }
}

}  // namespace

void ClientBase::save(state::Image& image) const {
  rings.save(image);
  doorbells.save(image);
  async_events.save(image);
  workers.save(image);
}

ClientBase::ClientBase(Shared parts, const net::Device& opened, uint32_t lane_count, int socket, state::Image& image)
    : shared(std::move(parts)),
      device(opened),
      lanes(lane_count),
      rings(image, queue_bytes, mappings),
      doorbells(rings.load(image)),
      async_events(image, shared.event_backlogs),
      workers(shared.workers, &doorbells.as<ipc::Doorbell>(), image),
      copies(workers, rings, scratch, socket, shared.ended_engines) {}

void ClientBase::carry_pds(state::Image& image) {
  const auto save = [&](const Pd& pd) { image.put(pd.id, pd.parent ? pd.parent->handle : 0, pd.shared); };
  pds.carry(image, save, [&](uint32_t handle) {
    const auto [id, parent, is_shared] = image.get<std::tuple<keys::PdId, uint32_t, bool>>();
    return std::make_shared<Pd>(Pd{id, handle, pd_count.take(), parent != 0 ? pds.at(parent) : nullptr, is_shared});
  });
}

void ClientCopies::carry_outline(state::Image& image) {
  if (!image.pass(rings_.has_value())) return;
  image.carry(lifeline_);
  const bool running = image.pass(running_);
  if (rings_) return rings_->save(image);
  rings_.emplace(shared_pool_.load(image));
  entries_.emplace(private_pool_.take_fixed(workers_.lanes() * transport::CopyQueue::kPrivateBytes));
  if (running) start();
}

void ClientCopies::carry_progress(state::Image& image) const {
  const WorkerPool& pool = workers_.pool();
  for (uint32_t lane = 0; running_ && lane < workers_.lanes(); lane++)
    pool.held(pool.worker_of(lane)).scheduler.carry(image, engine_->queue(lane));
}

void ClientKeys::carry_outline(state::Image& image) {
  struct Outline {
    uint32_t index, pd, capacity;
    keys::Kind kind;
  };
  const memory::AddressSpace::Carried mappings = address_space_.carry_outline(image);
  changeable_.clear();
  const auto carry_rest = [&](const Holding& holding) {
    if (!holding.memory) return changeable_.push_back(holding.entry);
    memory::AddressSpace::carry(image, mappings, *holding.memory, copies_.engine());
    keys::carry_region(image, *holding.entry, holding.memory->backing);
  };
  const size_t count = image.pass(holdings_.size());
  for (const auto& [index, holding] : holdings_) {
    image.put(Outline{index, holding.pd->handle, holding.storage ? holding.storage->capacity : 0, holding.entry->kind});
    carry_rest(holding);
  }
  while (holdings_.size() != count) {
    const auto [index, pd, capacity, kind] = image.get<Outline>();
    Holding holding{nullptr, pds_.at(pd), nullptr, nullptr, key_count_.take(), fast_segments_.take(capacity)};
    if (kind == keys::Kind::kRegion) holding.memory = std::make_unique<memory::Attachment>();
    if (kind == keys::Kind::kFastRegion) holding.storage = std::make_unique<keys::FastStorage>(capacity);
    holding.entry = &keys_.table.add_again(keys::Key(index, 0), kind, holding.pd->id, holding.storage.get());
    carry_rest(holdings_.emplace_hint(holdings_.end(), index, std::move(holding))->second);
  }
}

void ClientKeys::carry_progress(state::Image& image) const {
  address_space_.carry_progress(image);
  for_each_prefetched(changeable_,
                      [&](keys::Entry& entry) { keys::carry_window_or_fast_region(image, keys_.table, entry); });
}

void ClientCqs::carry_outline(state::Image& image) {
  const auto save_channel = [&](const Channel& channel) { channel.events.save(image); };
  channels_.carry(image, save_channel, [&](uint32_t handle) {
    return std::shared_ptr<Channel>(
        new Channel{channel_count_.take(), handle, EventSocket(image, base_.shared.event_backlogs)});
  });
  const auto save = [&](const Cq& cq) {
    image.put(cq.channel ? cq.channel->handle : 0, cq.shape,
              cq.moderation ? cq.moderation->request : ipc::ModerateCq{});
    cq.header.save(image);
    cq.lanes->save(image);
  };
  cqs_.carry(image, save, [&](uint32_t handle) {
    const auto [channel, shape, moderation] = image.get<std::tuple<uint32_t, ipc::CqShape, ipc::ModerateCq>>();
    std::shared_ptr<Cq> cq(new Cq{cq_count_.take(), channel != 0 ? channels_.at(channel) : nullptr, shape,
                                  base_.rings.load(image), base_.rings.load(image)});
    open_queue(*cq, handle);
    if (moderation.count != 0)
      cq->moderation = std::make_unique<CqModeration>(base_.shared.workers, *cq->queue, base_.lanes, moderation);
    return cq;
  });
}

void ClientCqs::carry_progress(state::Image& image) const {
  for (const auto& [handle, channel] : channels_.all()) channel->events.carry_backlog(image);
  for (const auto& [handle, cq] : cqs_.all()) cq->queue->carry(image);
}

void ClientSrqs::carry_outline(state::Image& image) {
  const auto save = [&](const Srq& srq) {
    image.put(srq.pd->handle, srq.shape);
    srq.header.save(image);
    srq.slots->save(image);
  };
  srqs_.carry(image, save, [&](uint32_t handle) {
    const auto [pd, shape] = image.get<std::pair<uint32_t, ipc::ReceiveShape>>();
    std::shared_ptr<Srq> srq(
        new Srq{count_.take(), base_.pds.at(pd), handle, shape, base_.rings.load(image), base_.rings.load(image)});
    open_queue(*srq);
    return srq;
  });
}

void ClientSrqs::carry_progress(state::Image& image) const {
  for (const auto& [handle, srq] : srqs_.all()) srq->queue->carry(image);
}

void ClientAddresses::carry_outline(state::Image& image) {
  image.carry(recycled_);
  const size_t count = image.pass(holdings_.size());
  for (const auto& [handle, holding] : holdings_) image.put(holding.pd->handle, holding.attributes, *holding.address);
  while (holdings_.size() != count) {
    Holding holding{count_.take(), base_.pds.at(image.get<uint32_t>()), image.get<ibv_ah_attr>(),
                    std::make_unique<transport::Address>(image.get<transport::Address>())};
    const uint32_t handle = holding.address->handle;
    book_.set(handle, holdings_.emplace(handle, std::move(holding)).first->second.address.get());
  }
}

void ClientQps::carry_outline(state::Image& image) {
  struct Outline {
    uint32_t pd, send_cq, receive_cq, srq;
    ipc::QpShape shape;
    wire::Service service;
    Seat seat;
  };
  const auto save = [&](const Qp& qp) {
    const transport::QueuePair& core = *qp.state;
    if (image.pass(core.is_xrc_target())) return;
    image.put(Outline{qp.pd->handle,
                      qp.send_cq->queue->handle(),
                      qp.receive_cq->queue->handle(),
                      qp.srq ? qp.srq->handle : 0,
                      core.shape,
                      core.service,
                      {core.number, core.lane}});
    qp.rings.save(image);
  };
  qps_.carry(image, save, [&](uint32_t handle) -> std::shared_ptr<Qp> {
    if (image.get<bool>()) return nullptr;
    const auto was = image.get<Outline>();
    auto qp =
        std::make_shared<Qp>(Qp{count_.take(), base_.pds.at(was.pd), cqs_.cqs().at(was.send_cq),
                                cqs_.cqs().at(was.receive_cq), was.srq != 0 ? srqs_.srqs().at(was.srq) : nullptr,
                                base_.rings.load(image), base_.scratch.take(transport::Scratch::bytes(was.shape))});
    set_up(*qp, handle, was.service, false, was.shape);
    place(*qp, was.seat);
    return qp;
  });
  carried_.clear();
  for (const auto& [handle, qp] : qps_.all()) {
    if (!qp->state->is_xrc_target()) carried_.push_back(qp->state.get());
  }
  std::vector<std::pair<uint32_t, transport::ScratchInUse>> warm;
  warm.reserve(carried_.size());
  try_each_on_owner([&](const worker::ScheduledQp& qp) {
    if (!qp.is_cold()) warm.emplace_back(qp.handle, transport::ScratchInUse::of(qp));
  });
  image.carry(of_destroyed_, reported_, memberships_, warm);
  if (!image.is_loading()) return;
  for (const auto& [handle, in_use] : warm) in_use.fault_in(*qps_.at(handle)->state);
  for (const auto& [handle, group] : memberships_) {
    const Qp& qp = *qps_.at(handle);
    base_.shared.devices.groups.join(base_.device, group, *base_.shared.user);
    on_owner(qp, [&, gid = group](WorkerState state) { state.scheduler.qps().join(*qp.state, gid); });
  }
}

void ClientQps::carry_progress(state::Image& image) const {
  const WorkerPool& workers = base_.shared.workers;
  for_each_prefetched(
      carried_, [&](worker::ScheduledQp& qp) { workers.held(workers.worker_of(qp.lane)).scheduler.carry(image, qp); });
}

void ClientXrc::carry_outline(state::Image& image) {
  const auto save = [&](const OpenDomain& open) { image.put(open.domain->id, open.domain->name); };
  domains_.carry(image, save, [&](uint32_t handle) {
    const auto [id, name] = image.get<std::pair<transport::XrcDomainId, std::optional<XrcDomains::Name>>>();
    return std::make_shared<OpenDomain>(OpenDomain{base_.pd_count.take(), handle, all_.adopt({id, name, base_.lanes})});
  });
  std::vector<std::array<uint32_t, 4>> srqs;
  for (const auto& [handle, srq] : listed_)
    srqs.push_back({handle, srq.domain->handle, srq.cq->queue->handle(), srq.listed.id});
  std::vector<std::tuple<uint32_t, uint32_t, ClientQps::Seat>> qps;
  for (const OpenQp& open : open_qps_) {
    const transport::QueuePair& qp = *qps_.qps().at(open.handle)->state;
    qps.emplace_back(open.handle, open.domain->handle, ClientQps::Seat{qp.number, qp.lane});
  }
  image.carry(srqs, qps);
  if (!image.is_loading()) return;
  for (const auto& [srq, domain, cq, id] : srqs) list(srq, domain, cq, id);
  for (const auto& [handle, domain, seat] : qps) open_qp(handle, domain, seat);
}

void ClientDeviceMemory::carry_outline(state::Image& image) {
  const auto save = [&](const Allocation& allocation) { image.put(allocation.file); };
  allocations.carry(image, save, [&](uint32_t /*handle*/) {
    return std::make_shared<Allocation>(Allocation{count_.take(), image.get<ipc::Fd>()});
  });
}

}  // namespace roced::control
