#include "daemon/control/objects/client_xrc.h"

namespace roced::control {

ClientXrc::~ClientXrc() {
  if (listed_.empty()) return;
  for (const auto& [handle, srq] : listed_) all_.srqs.remove(srq.listed);
  base_.shared.workers.await_revocation();
}

ipc::Handle ClientXrc::serve(const ipc::OpenXrcDomain& request, uid_t user) {
  require_feature(base_.limits, ipc::kXrc);
  const uint32_t handle = domains_.reserve();
  domains_.put(handle, std::make_shared<OpenDomain>(OpenDomain{
                           base_.pd_count.take(), handle, all_.open(base_.device.number, user, base_.lanes, request)}));
  return {handle};
}

ipc::Done ClientXrc::serve(const ipc::CloseXrcDomain& request) {
  domains_.remove(request.handle);
  return {};
}

ipc::Handle ClientXrc::serve(const ipc::AddXrcSrq& request) {
  return {list(request.srq, request.domain, request.cq, all_.new_srq_id())};
}

uint32_t ClientXrc::list(uint32_t srq_handle, uint32_t domain_handle, uint32_t cq_handle, uint32_t id) {
  const auto& domain = domains_.at(domain_handle);
  const auto& srq = srqs_.srqs().at(srq_handle);
  const auto& cq = cqs_.cqs().at(cq_handle);
  const auto [entry, is_new] = listed_.emplace(
      srq_handle, Srq{domain, srq, cq, {id, domain->domain->id, *srq->queue, *cq->queue, base_.copies.engine()}});
  ipc::require(is_new, EINVAL, "the SRQ is in an XRC domain already");
  base_.workers.include_all();
  all_.srqs.add(entry->second.listed);
  return entry->second.listed.number();
}

ipc::Done ClientXrc::serve(const ipc::RemoveXrcSrq& request) {
  const auto removed = listed_.extract(request.handle);
  ipc::require(!removed.empty(), ENOENT, "there is no such XRC SRQ");
  all_.srqs.remove(removed.mapped().listed);
  base_.copies.await_revocation();
  return {};
}

ipc::XrcQpOpened ClientXrc::serve(const ipc::OpenXrcQp& request) {
  ipc::require(request.create != 0 || domains_.at(request.domain)->domain->targets.contains(request.qpn), EINVAL,
               "the XRC domain has no receive QP with that number");
  const uint32_t handle = qps_.reserve_handle();
  const ClientQps::Seat known{wire::Qpn{request.qpn}, 0};
  return {handle, open_qp(handle, request.domain, request.create != 0 ? std::nullopt : std::optional(known))};
}

uint32_t ClientXrc::open_qp(uint32_t handle, uint32_t domain_handle, const std::optional<ClientQps::Seat>& seat) {
  const auto opened = std::shared_ptr<OpenQp>(
      new OpenQp{qps_.count().take(), base_.queue_bytes.take(XrcTarget::bytes()), domains_.at(domain_handle)});
  const std::shared_ptr<XrcDomains::Domain>& domain = opened->domain->domain;
  const auto found = seat ? domain->targets.find(value(seat->number)) : domain->targets.end();
  const std::shared_ptr<XrcTarget> target = found != domain->targets.end()
                                                ? found->second.lock()
                                                : std::make_shared<XrcTarget>(all_, domain, base_, qps_, seat);
  domain->targets.emplace(target->number(), target);
  // The context's table shows the shared QP, and owns this context's hold on it.
  qps_.add_shared(opened->handle = handle, {opened, &target->qp()});
  opened->listener.emplace(target, base_.async_events, handle);
  open_qps_.push_back(*opened);
  return target->number();
}

}  // namespace roced::control
