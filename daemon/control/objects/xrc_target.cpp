#include "daemon/control/objects/xrc_target.h"

namespace roced::control {

XrcTarget::Listener::Listener(std::shared_ptr<XrcTarget> target, transport::EventSink& events, uint32_t handle)
    : target_(std::move(target)), events_(events), handle_(handle) {
  const std::lock_guard lock(target_->mutex_);
  position_ = target_->listeners_.insert(target_->listeners_.end(), this);
}

XrcTarget::Listener::~Listener() {
  const std::lock_guard lock(target_->mutex_);
  target_->listeners_.erase(position_);
}

XrcTarget::XrcTarget(XrcDomains& domains, std::shared_ptr<XrcDomains::Domain> domain, const ClientBase& creator,
                     ClientQps& creators_qps, const std::optional<ClientQps::Seat>& seat)
    : workers_(creator.shared.workers),
      placement_(creators_qps.placement()),
      device_(creator.device),
      user_(creator.shared.user),
      domain_(std::move(domain)),
      qp_{domains.unlimited.take(0),
          nullptr,
          nullptr,
          nullptr,
          nullptr,
          domains.memory.take(kShape.bytes()),
          domains.memory.take(transport::Scratch::bytes(kShape))} {
  qp_.state = std::make_unique<worker::ScheduledQp>(qp_.rings.data(),
                                                    transport::QpSetup{.actor = {{}, creator.shared.keys.new_qp_id()},
                                                                       .number = {},
                                                                       .handle = 0,
                                                                       .service = wire::Service::kXrc,
                                                                       .signal_all = false,
                                                                       .link = transport::wire_link(device_.number),
                                                                       .scratch = &qp_.scratch.as<transport::Scratch>(),
                                                                       .shape = kShape,
                                                                       .xrc_domain = domain_->id,
                                                                       .send_cq = domains.no_cq,
                                                                       .receive_cq = domains.no_cq,
                                                                       .srq = nullptr,
                                                                       .addresses = domains.no_addresses,
                                                                       .events = *this,
                                                                       .engine = domains.no_engine,
                                                                       .congestion = creators_qps.congestion(),
                                                                       .tenant = user_->tenant});
  seat ? creators_qps.place(qp_, *seat) : creators_qps.place(qp_);
}

XrcTarget::~XrcTarget() {
  domain_->targets.erase(number());
  workers_.call(workers_.owner_of(qp_.state->number), [&](WorkerState state) { state.scheduler.detach(*qp_.state); });
  placement_.give_back(device_, qp_.state->number);
}

void XrcTarget::raise(ipc::Event event) {
  const std::lock_guard lock(mutex_);
  for (const Listener* listener : listeners_) {
    event.handle = listener->handle_;
    listener->events_.raise(event);
  }
}

}  // namespace roced::control
