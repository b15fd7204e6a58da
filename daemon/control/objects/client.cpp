#include "daemon/control/objects/client.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <atomic>

#include "daemon/control/cm_service.h"

namespace roced::control {
namespace {

void refresh_paths(Client& client) {
  client.paths_outdated = false;
  if (!client.context) return;
  client.context->addresses.refresh_paths();
  client.context->qps.refresh_paths();
}

void warn_of_torn_words() {
  static std::atomic<bool> warned = false;
  if (warned.exchange(true)) return;
  spdlog::warn(
      "a WRITE or atomic began in the first 32 bytes of a page that the daemon copies. On AMD processors the kernel "
      "writes those bytes one by one, so a program that polls them may see half a word. To avoid it, take the buffer "
      "from roced_alloc or a memfd, or run the daemon as the program's own user, and not as root.");
}

}  // namespace

FileId FileId::of(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) ipc::throw_errno("fstat");
  return {status.st_dev, status.st_ino};
}

DeviceContext::DeviceContext(SharedState& owner, const net::Device& opened, memory::ClientFiles files, bool privileged,
                             Fds& fds)
    : ClientBase({owner.workers, owner.devices, owner.keys, owner.quotas, owner.event_backlogs}, opened, fds),
      keys(owner.keys, workers, owner.quotas, pds, rings, std::move(files)),
      qps(*this, cqs, srqs, addresses, owner.qp_placement, owner.congestion, privileged),
      xrc(*this, owner.xrc, cqs, srqs, qps) {
  // A completion could say that a key is revoked, or a buffer free, while a write to it is stuck.
  keys.process()->on_timed_out([this] { cqs.silence(); });
  keys.process()->on_torn_write = warn_of_torn_words;
}

DeviceContext::~DeviceContext() {
  rings.leave_intact();
  qps.clear();
  keys.process()->on_timed_out({});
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
