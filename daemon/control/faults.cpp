#include "daemon/control/faults.h"

namespace roced::control {
namespace {

void impair_device(SharedState& shared, uint32_t device) {
  const SharedState::Injected& injected = shared.injected[device];
  const ipc::Faults faults = injected.link_down ? ipc::Faults{.drop = 1} : injected.faults;
  const auto line = std::make_shared<worker::Impairment::Line::element_type>();
  for (uint32_t number = 0; number < shared.workers.size(); number++) {
    for (const uint32_t link : {transport::wire_link(device), transport::loopback_link(device)}) {
      auto impairment =
          faults.any() ? std::make_unique<worker::Impairment>(faults, link * ipc::kMaxWorkers + number, line) : nullptr;
      shared.workers[number]->call([&](WorkerState state) {
        state.tx_path.swap_impairment(link, impairment);
        state.rx_path.set_cut(link, injected.link_down);
      });
    }
  }
}

}  // namespace

ipc::Done inject(const Daemon& daemon, const ipc::SetFaults& request) {
  const ipc::Faults& faults = request.faults;
  for (const double chance : {faults.drop, faults.duplicate, faults.reorder, faults.corrupt, faults.ecn}) {
    ipc::require(chance >= 0 && chance <= 1, EINVAL, "a probability must be from 0 to 1");
  }
  ipc::require(faults.delay_ns <= ipc::Faults::kLongestDelayNs, EINVAL, "the delay must be at most 10s");
  ipc::require(faults.bits_per_second == 0 || faults.bits_per_second >= ipc::Faults::kLowestRate, EINVAL,
               "the rate must be at least 1kbit");
  daemon.shared.injected[daemon.shared.device(request.device).number].faults = faults;
  impair_device(daemon.shared, request.device);
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::SetLink& request) {
  const net::Device& device = daemon.shared.device(request.device);
  const bool was_up = daemon.shared.is_up(device);
  daemon.shared.injected[device.number].link_down = request.up == 0;
  impair_device(daemon.shared, device.number);
  if (daemon.shared.is_up(device) != was_up) daemon.follow({.device = device.number, .port = true});
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::FailQp& request) {
  const net::Device& device = daemon.shared.device(request.device);
  for (const auto& [socket, client] : daemon.clients) {
    if (client.context && &client.context->device == &device && client.context->qps.fail(wire::Qpn{request.qpn}))
      return {};
  }
  throw ipc::Error(ENOENT, device.name + " has no QP with that number");
}

}  // namespace roced::control
