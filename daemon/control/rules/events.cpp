#include "daemon/control/rules/events.h"

#include "daemon/control/faults.h"
#include "daemon/transport/queues/completions.h"

namespace roced::control {
namespace {

// Takes the QPs that `chosen` picks to ERR. Each raises `event` if there is one. Returns whether it picked any.
bool fail_qps(const DeviceContext& context, std::optional<ibv_event_type> event,
              const std::function<bool(const ClientQps::Qp&)>& chosen) {
  bool any = false;
  for (const auto& [handle, qp] : context.qps.qps().all()) {
    if (!chosen(*qp)) continue;
    any |= context.qps.try_on_owner(*qp, [&](WorkerState state, worker::ScheduledQp& own) {
      transport::enter_error(state.runtime, own, transport::Failure::kInjected);
      if (event) own.raise(*event);
      state.scheduler.activate(own);
    });
  }
  return any;
}

// For an event about CQs or SRQs: those that the rule's QPs use, or all if it names none.
template <class Queue, class Uses>
bool raise_for_queues(DeviceContext& context, const RuleBook::Entry& entry, const Handles<Queue>& queues, Uses uses) {
  bool any = false;
  for (const auto& [handle, queue] : queues.all()) {
    const auto is_user = [&uses, &queue = queue](const ClientQps::Qp& qp) { return uses(qp, queue); };
    const auto is_named_user = [&](const auto& item) {
      return is_user(*item.second) && entry.is_for_qp(value(item.second->state->number), item.second->nth());
    };
    if (entry.rule.names_qp() && std::ranges::none_of(context.qps.qps().all(), is_named_user)) continue;
    context.async_events.raise({entry.rule.code, handle});
    if (entry.rule.code != IBV_EVENT_SRQ_LIMIT_REACHED) fail_qps(context, IBV_EVENT_QP_FATAL, is_user);
    any = true;
  }
  return any;
}

bool raise_in(DeviceContext& context, const RuleBook::Entry& entry) {
  using Qp = ClientQps::Qp;
  const uint32_t type = entry.rule.code;
  switch (ipc::subject_of(type)) {
    case ipc::Subject::kQp:
      return fail_qps(context, static_cast<ibv_event_type>(type),
                      [&](const Qp& qp) { return entry.is_for_qp(value(qp.state->number), qp.nth()); });
    case ipc::Subject::kCq:
      return raise_for_queues(context, entry, context.cqs.cqs(),
                              [](const Qp& qp, const auto& cq) { return qp.send_cq == cq || qp.receive_cq == cq; });
    case ipc::Subject::kSrq:
      return raise_for_queues(context, entry, context.srqs.srqs(),
                              [](const Qp& qp, const auto& srq) { return qp.srq == srq; });
    case ipc::Subject::kOther: break;
  }
  if (type == IBV_EVENT_DEVICE_FATAL) fail_qps(context, std::nullopt, [](const Qp& /*qp*/) { return true; });
  context.async_events.raise({type, 1});
  return true;
}

}  // namespace

bool raise_event(const Daemon& daemon, const ipc::Rule& rule) {
  const RuleBook::Entry entry{rule, nullptr};
  if (rule.code == IBV_EVENT_PORT_ERR || rule.code == IBV_EVENT_PORT_ACTIVE) {
    for (const net::Device& device : daemon.shared.devices.all()) {
      if (entry.is_for_device(device.number))
        inject(daemon, ipc::SetLink{{}, device.number, rule.code == IBV_EVENT_PORT_ACTIVE ? 1U : 0U});
    }
    return true;
  }
  bool any = false;
  daemon.visit_contexts([&](const Client& client) {
    if (entry.is_for_device(client.context->device.number) && entry.is_for(daemon.process_of(client)))
      any |= raise_in(*client.context, entry);
  });
  return any;
}

}  // namespace roced::control
