#include "daemon/control/objects/client.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/control/cm_service.h"
#include "ipc/support/printable.h"

namespace roced::control {
namespace {

ClientBase::Shared parts_for(SharedState& owner, uint32_t uid, bool privileged) {
  return {owner.workers,        owner.devices,      owner.keys, owner.users.find(uid, privileged),
          owner.event_backlogs, owner.ended_engines};
}

void refresh_paths(Client& client) {
  client.paths_outdated = false;
  if (!client.context) return;
  client.context->addresses.refresh_paths();
  client.context->qps.refresh_paths();
}

}  // namespace

FileId FileId::of(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) ipc::throw_errno("fstat");
  return {status.st_dev, status.st_ino};
}

DeviceContext::DeviceContext(SharedState& owner, const net::Device& opened, const Client& client, Fds& fds)
    : ClientBase(parts_for(owner, client.peer.uid, client.is_privileged()), opened, client.lanes, client.socket.get(),
                 fds),
      keys(owner.keys, copies, shared.quotas, pds),
      qps(*this, cqs, srqs, addresses, owner.qp_placement, owner.congestion, client.is_privileged()),
      xrc(*this, owner.xrc, cqs, srqs, qps) {}

DeviceContext::DeviceContext(SharedState& owner, const net::Device& opened, const Client& client, bool privileged,
                             state::Image& image)
    : ClientBase(parts_for(owner, client.peer.uid, privileged), opened, client.lanes, client.socket.get(), image),
      keys(owner.keys, copies, shared.quotas, pds),
      qps(*this, cqs, srqs, addresses, owner.qp_placement, owner.congestion, privileged),
      xrc(*this, owner.xrc, cqs, srqs, qps) {}

DeviceContext::~DeviceContext() {
  rings.leave_intact();
  qps.clear();
}

// Reading `comm`, unlike `cmdline`, cannot wait for the process's memory.
std::string process_name(const Client& client) {
  const ipc::Fd file(open(("/proc/" + std::to_string(client.peer.pid) + "/comm").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 16> line{};
  const ssize_t length = file ? read(file.get(), line.data(), line.size()) : 0;
  return length > 0 ? ipc::printable({line.data(), static_cast<size_t>(length - 1)}) : "";
}

const RuleBook::Process& Daemon::process_of(const Client& client) const {
  return shared.rules.process(client.peer.pid, process_name(client));
}

void Daemon::visit_contexts(const std::function<void(const Client&)>& visit) const {
  for (const auto& [socket, client] : clients) {
    if (!client.context) continue;
    Strands::Visit pause(shared.strands);
    pause.add(client.strand);
    visit(client);
  }
}

void Daemon::follow(const net::Network::Change& change) const {
  for (auto& [socket, client] : clients) {
    DeviceContext* context = client.context.get();
    if (context == nullptr || context->device.number != change.device) continue;
    if ((change.paths || change.gids || change.port) && !std::exchange(client.paths_outdated, true))
      shared.strands.post(client.strand, [&owner = client] { refresh_paths(owner); });
    if (change.gids) context->async_events.raise({IBV_EVENT_GID_CHANGE, 1});
    if (change.port)
      context->async_events.raise(
          {shared.devices.is_up(context->device) ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 1});
  }
  shared.device_tree.update();
  cm.devices_changed();
}

}  // namespace roced::control
