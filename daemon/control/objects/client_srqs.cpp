#include "daemon/control/objects/client_srqs.h"

namespace roced::control {
namespace {

ipc::ReceiveShape srq_shape(const ipc::DeviceLimits& limits, uint32_t depth, uint32_t sges) {
  ipc::require(depth >= 1 && depth <= limits.max_srq_wr, EINVAL, "max_wr must be from 1 to max_srq_wr");
  require_within("max_sge", sges, "max_srq_sge", limits.max_srq_sge);
  return {std::bit_ceil(depth), std::max(sges, 1U)};
}

ipc::SrqState state_of(uint32_t handle, const ClientSrqs::Srq& srq) {
  return {handle, srq.queue->limit(), srq.shape, srq.header.place(), srq.slots->place()};
}

}  // namespace

void ClientSrqs::open_queue(Srq& srq) const {
  srq.queue.emplace(srq.shape.view(srq.header.data(), srq.slots->data()), srq.pd->id, srq.handle, base_.async_events);
}

ipc::SrqState ClientSrqs::serve(const ipc::CreateSrq& request) {
  const ipc::ReceiveShape shape = srq_shape(base_.limits, request.shape.depth, request.shape.sges);
  const uint32_t handle = srqs_.reserve();
  const std::shared_ptr<Srq> srq(new Srq{count_.take(), base_.pds.at(request.pd), handle, shape,
                                         base_.rings.take(sizeof(ipc::QueueHeader)), base_.rings.take(shape.bytes())});
  open_queue(*srq);
  srqs_.put(handle, srq);
  return state_of(handle, *srq);
}

ipc::SrqState ClientSrqs::serve(const ipc::ModifySrq& request) {
  Srq& srq = *srqs_.at(request.handle);
  ipc::require((request.mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0, EINVAL, "the mask has an unknown attribute");
  const bool resizing = (request.mask & IBV_SRQ_MAX_WR) != 0, arming = (request.mask & IBV_SRQ_LIMIT) != 0;
  if (resizing) require_feature(base_.limits, ipc::kSrqResize);
  const ipc::ReceiveShape shape = resizing ? srq_shape(base_.limits, request.depth, srq.shape.sges) : srq.shape;
  ipc::require((arming ? request.limit : srq.queue->limit()) <= shape.depth, EINVAL, "srq_limit is above max_wr");
  if (resizing) {
    Block slots = base_.rings.take(shape.bytes());
    ipc::require(srq.queue->move_to(shape.view(srq.header.data(), slots.data()), request.posted), EINVAL,
                 "the SRQ holds more receives than the new size");
    base_.workers.await_revocation();
    srq.shape = shape;
    srq.slots.emplace(std::move(slots));
  }
  if (arming) srq.queue->arm(request.limit);
  return state_of(request.handle, srq);
}

ipc::Done ClientSrqs::serve(const ipc::DestroySrq& request) {
  srqs_.remove(request.handle);
  base_.async_events.discard(ipc::Subject::kSrq, request.handle);
  return {};
}

}  // namespace roced::control
