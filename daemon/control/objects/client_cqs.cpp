#include "daemon/control/objects/client_cqs.h"

namespace roced::control {

ipc::Handle ClientCqs::serve(const ipc::CreateChannel& /*request*/, Fds& fds) {
  const uint32_t handle = channels_.reserve();
  channels_.put(handle, std::shared_ptr<Channel>(
                            new Channel{channel_count_.take(), handle, EventSocket(fds, base_.shared.event_backlogs)}));
  return {handle};
}

ipc::Done ClientCqs::serve(const ipc::DestroyChannel& request) {
  channels_.remove(request.handle);
  return {};
}

ipc::CqShape ClientCqs::shape_for(uint32_t depth) const {
  ipc::require(depth >= 1 && depth <= base_.limits.max_cqe, EINVAL, "cqe must be from 1 to max_cqe");
  const uint32_t spare = base_.limits.queues == ipc::QueueRules::kConnectx && depth < ipc::kMaxCqDepth ? 1 : 0;
  return {std::bit_ceil(depth + spare), base_.lanes};
}

void ClientCqs::open_queue(Cq& cq, uint32_t handle) const {
  cq.queue.emplace(cq.header.as<ipc::CqHeader>(), cq.lanes->data(), cq.shape, handle, base_.async_events,
                   cq.channel ? &cq.channel->events : nullptr);
}

ipc::CqCreated ClientCqs::serve(const ipc::CreateCq& request) {
  const ipc::CqShape shape = shape_for(request.depth);
  const uint32_t handle = cqs_.reserve();
  const std::shared_ptr<Cq> cq(new Cq{cq_count_.take(), request.channel != 0 ? channels_.at(request.channel) : nullptr,
                                      shape, base_.rings.take(sizeof(ipc::CqHeader)), base_.rings.take(shape.bytes())});
  open_queue(*cq, handle);
  const std::lock_guard lock(changing_);
  cqs_.put(handle, cq);
  return {handle, shape, cq->header.place(), cq->lanes->place()};
}

// Each worker moves its own lane, so none stops for the others. If one finds too many entries, those before it go back.
ipc::CqCreated ClientCqs::serve(const ipc::ResizeCq& request) {
  Cq& cq = *cqs_.at(request.handle);
  const ipc::CqShape shape = shape_for(request.depth);
  Block lanes = base_.rings.take(shape.bytes());
  uint32_t moved = 0, room = shape.depth < cq.shape.depth ? request.depth : UINT32_MAX;
  for (; moved < shape.lanes; moved++) {
    std::optional<uint32_t> entries;
    if (shape.depth < cq.shape.depth) base_.copies.let_posted_work_start(moved);
    base_.workers.change_part(moved,
                              [&] { entries = cq.queue->move_lane(moved, shape.lane(lanes.data(), moved), room); });
    if (!entries) break;
    room -= *entries;
  }
  if (moved != shape.lanes) {
    for (uint32_t lane = 0; lane < moved; lane++)
      base_.workers.change_part(lane, [&] { cq.queue->move_back(lane, cq.shape.lane(cq.lanes->data(), lane)); });
    throw ipc::Error(EINVAL, "the CQ holds more completions than the new size");
  }
  cq.shape = shape;
  cq.lanes.emplace(std::move(lanes));
  return {request.handle, shape, cq.header.place(), cq.lanes->place()};
}

ipc::Done ClientCqs::serve(const ipc::ModerateCq& request) {
  Cq& cq = *cqs_.at(request.handle);
  cq.moderation.reset();
  if (request.count > 1 && request.microseconds != 0)
    cq.moderation = std::make_unique<CqModeration>(base_.shared.workers, *cq.queue, base_.lanes, request);
  return {};
}

ipc::Done ClientCqs::serve(const ipc::DestroyCq& request) {
  const std::shared_ptr<Cq> cq = [&] {
    const std::lock_guard lock(changing_);
    return cqs_.remove(request.handle);
  }();
  cq->moderation.reset();  // first, since that may send an event
  base_.async_events.discard(ipc::Subject::kCq, request.handle);
  if (cq->channel) cq->channel->events.discard(ipc::Subject::kCq, request.handle);
  return {};
}

void ClientCqs::silence() {
  const std::lock_guard lock(changing_);
  for (const auto& [handle, cq] : cqs_.all()) cq->queue->silence();
}

}  // namespace roced::control
