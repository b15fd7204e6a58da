#include "daemon/control/objects/client_xrc.h"

namespace roced::control {

ClientXrc::~ClientXrc() {
  if (listed_.empty()) return;
  for (const auto& [handle, srq] : listed_) all_.srqs.remove(srq.listed);
  base_.shared.workers.await_revocation();
}

ipc::Handle ClientXrc::serve(const ipc::OpenXrcDomain& request, uid_t user) {
  const uint32_t handle = domains_.reserve();
  domains_.put(handle, std::make_shared<OpenDomain>(
                           OpenDomain{base_.pd_count.take(), all_.open(base_.device.number, user, request)}));
  return {handle};
}

ipc::Done ClientXrc::serve(const ipc::CloseXrcDomain& request) {
  domains_.remove(request.handle);
  return {};
}

ipc::Handle ClientXrc::serve(const ipc::AddXrcSrq& request) {
  const auto& domain = domains_.at(request.domain);
  const auto& srq = srqs_.srqs().at(request.srq);
  const auto& cq = cqs_.cqs().at(request.cq);
  const auto [entry, is_new] = listed_.emplace(
      request.srq,
      Srq{domain, srq, cq, {all_.new_srq_id(), domain->domain->id, *srq->queue, *cq->queue, base_.copies.engine()}});
  ipc::require(is_new, EINVAL, "the SRQ is in an XRC domain already");
  base_.workers.include_all();
  all_.srqs.add(entry->second.listed);
  return {entry->second.listed.number()};
}

ipc::Done ClientXrc::serve(const ipc::RemoveXrcSrq& request) {
  const auto removed = listed_.extract(request.handle);
  ipc::require(!removed.empty(), ENOENT, "there is no such XRC SRQ");
  all_.srqs.remove(removed.mapped().listed);
  base_.copies.await_revocation();
  return {};
}

ipc::XrcQpOpened ClientXrc::serve(const ipc::OpenXrcQp& request) {
  const auto opened = std::shared_ptr<OpenQp>(
      new OpenQp{qps_.count().take(), base_.queue_bytes.take(XrcTarget::bytes()), domains_.at(request.domain)});
  const std::shared_ptr<XrcDomains::Domain>& domain = opened->domain->domain;
  std::shared_ptr<XrcTarget> target;
  if (request.create != 0) {
    target = std::make_shared<XrcTarget>(all_, domain, base_, qps_);
    domain->targets.emplace(target->number(), target);
  } else {
    const auto found = domain->targets.find(request.qpn);
    ipc::require(found != domain->targets.end(), EINVAL, "the XRC domain has no receive QP with that number");
    target = found->second.lock();
  }
  // The context's table shows the shared QP, and owns this context's hold on it.
  const uint32_t handle = qps_.add_shared({opened, &target->qp()});
  opened->listener.emplace(target, base_.async_events, handle);
  return {handle, target->number()};
}

}  // namespace roced::control
