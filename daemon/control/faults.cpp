#include "daemon/control/faults.h"

#include "daemon/control/rules/events.h"

namespace roced::control {

void impair_device(SharedState& shared, uint32_t device, bool afresh) {
  struct Change {
    std::unique_ptr<worker::Impairment> impairment;
    worker::Impairment::Extras extras;
  };
  const Devices::Injected& injected = shared.devices.injected[device];
  const ipc::Faults faults = injected.link_down ? ipc::Faults{.drop = 1} : injected.faults;
  const worker::FrameRules rules = shared.rules.frame_rules(device);
  const auto line = std::make_shared<worker::Impairment::Line::element_type>();
  const std::array links{transport::wire_link(device), transport::loopback_link(device)};
  // By worker. Afterwards it holds the old ones, and this thread frees them.
  const auto changes = std::make_shared<std::vector<std::array<Change, 2>>>(shared.workers.size());
  for (uint32_t number = 0; (faults.any() || !rules.empty()) && number < shared.workers.size(); number++) {
    for (size_t i = 0; i < links.size(); i++) {
      (*changes)[number][i] = {std::make_unique<worker::Impairment>(faults, links[i] * ipc::kMaxWorkers + number, line),
                               {rules, shared.rules.trace(), links[i]}};
    }
  }
  shared.workers.broadcast([links, changes, afresh, cut = injected.link_down](WorkerState state) {
    for (size_t i = 0; i < links.size(); i++) {
      Change& change = (*changes)[state.runtime.worker][i];
      if (afresh || !change.impairment || state.tx_path.impairment(links[i]) == nullptr)
        state.tx_path.swap_impairment(links[i], change.impairment);
      if (worker::Impairment* impairment = state.tx_path.impairment(links[i]))
        std::swap(impairment->extras, change.extras);
      state.rx_path.set_cut(links[i], cut);
    }
  });
}

ipc::Done inject(const Daemon& daemon, const ipc::SetFaults& request) {
  const ipc::Faults& faults = request.faults;
  for (const double chance : {faults.drop, faults.duplicate, faults.reorder, faults.corrupt, faults.ecn}) {
    ipc::require(chance >= 0 && chance <= 1, EINVAL, "a probability must be from 0 to 1");
  }
  ipc::require(faults.delay_ns <= ipc::Faults::kLongestDelayNs, EINVAL, "the delay must be at most 10s");
  ipc::require(faults.bits_per_second == 0 || faults.bits_per_second >= ipc::Faults::kLowestRate, EINVAL,
               "the rate must be at least 1kbit");
  Devices& devices = daemon.shared.devices;
  Devices::Injected& injected = devices.injected[devices.at(request.device).number];
  injected.faults = faults;
  impair_device(daemon.shared, request.device, true);
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::SetLink& request) {
  Devices& devices = daemon.shared.devices;
  const net::Device& device = devices.at(request.device);
  const bool was_up = devices.is_up(device);
  devices.injected[device.number].link_down = request.up == 0;
  const bool changed = devices.is_up(device) != was_up;
  impair_device(daemon.shared, device.number, true);
  if (changed) daemon.follow({.device = device.number, .port = true});
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::FailQp& request) {
  const net::Device& device = daemon.shared.devices.at(request.device);
  const ipc::Rule rule{
      .device = device.number, .qpn = request.qpn, .effect = ipc::Rule::Effect::kEvent, .code = IBV_EVENT_QP_FATAL};
  if (request.qpn != 0 && raise_event(daemon, rule)) return {};
  throw ipc::Error(ENOENT, device.name + " has no QP with that number, or its worker is stalled");
}

}  // namespace roced::control
