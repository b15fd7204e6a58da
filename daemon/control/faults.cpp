#include "daemon/control/faults.h"

namespace roced::control {
namespace {

void impair_device(const WorkerPool& workers, uint32_t device, const Devices::Injected& injected) {
  const ipc::Faults faults = injected.link_down ? ipc::Faults{.drop = 1} : injected.faults;
  const auto line = std::make_shared<worker::Impairment::Line::element_type>();
  const std::array links{transport::wire_link(device), transport::loopback_link(device)};
  // By worker. Afterwards it holds the old ones, and this thread frees them.
  const auto impairments =
      std::make_shared<std::vector<std::array<std::unique_ptr<worker::Impairment>, 2>>>(workers.size());
  for (uint32_t number = 0; faults.any() && number < workers.size(); number++) {
    for (size_t i = 0; i < links.size(); i++)
      (*impairments)[number][i] =
          std::make_unique<worker::Impairment>(faults, links[i] * ipc::kMaxWorkers + number, line);
  }
  workers.broadcast([links, impairments, cut = injected.link_down](WorkerState state) {
    for (size_t i = 0; i < links.size(); i++) {
      state.tx_path.swap_impairment(links[i], (*impairments)[state.runtime.worker][i]);
      state.rx_path.set_cut(links[i], cut);
    }
  });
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
  Devices& devices = daemon.shared.devices;
  Devices::Injected& injected = devices.injected[devices.at(request.device).number];
  injected.faults = faults;
  impair_device(daemon.shared.workers, request.device, injected);
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::SetLink& request) {
  Devices& devices = daemon.shared.devices;
  const net::Device& device = devices.at(request.device);
  const bool was_up = devices.is_up(device);
  devices.injected[device.number].link_down = request.up == 0;
  const bool changed = devices.is_up(device) != was_up;
  impair_device(daemon.shared.workers, device.number, devices.injected[device.number]);
  if (changed) daemon.follow({.device = device.number, .port = true});
  return {};
}

ipc::Done inject(const Daemon& daemon, const ipc::FailQp& request) {
  const net::Device& device = daemon.shared.devices.at(request.device);
  for (const auto& [socket, client] : daemon.clients) {
    if (!client.context || &client.context->device != &device) continue;
    Strands::Visit visit(daemon.shared.strands);
    visit.add(client.strand);
    if (client.context->qps.fail(wire::Qpn{request.qpn})) return {};
  }
  throw ipc::Error(ENOENT, device.name + " has no QP with that number");
}

}  // namespace roced::control
