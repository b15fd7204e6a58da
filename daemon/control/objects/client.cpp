#include "daemon/control/objects/client.h"

#include <sys/stat.h>

#include "daemon/control/cm_service.h"

namespace roced::control {
namespace {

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

DeviceContext::DeviceContext(SharedState& owner, const net::Device& opened, int socket, bool privileged, Fds& fds)
    : ClientBase({owner.workers, owner.devices, owner.keys, owner.quotas, owner.event_backlogs, owner.ended_engines},
                 opened, socket, fds),
      keys(owner.keys, copies, owner.quotas, pds),
      qps(*this, cqs, srqs, addresses, owner.qp_placement, owner.congestion, privileged),
      xrc(*this, owner.xrc, cqs, srqs, qps) {}

DeviceContext::~DeviceContext() {
  rings.leave_intact();
  qps.clear();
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
