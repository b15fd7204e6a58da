#include "daemon/control/objects/carry.h"

#include "daemon/control/cm_service.h"
#include "daemon/control/faults.h"

namespace roced::control {
namespace {

// The context must be in its client before it has any object, since an exception would otherwise destroy it.
void carry_context(state::Image& image, SharedState& shared, Client& client) {
  if (!image.pass(client.context != nullptr)) return;
  if (image.is_loading()) {
    const auto [device, privileged] = image.get<std::pair<uint32_t, bool>>();
    client.context = std::make_unique<DeviceContext>(shared, shared.devices.at(device), client, privileged, image);
  } else {
    image.put(client.context->device.number, client.context->qps.is_privileged());
    client.context->save(image);
  }
  DeviceContext& context = *client.context;
  image.carry(context.family);
  context.carry_pds(image);
  context.copies.carry_outline(image);
  context.keys.carry_outline(image);
  context.cqs.carry_outline(image);
  context.srqs.carry_outline(image);
  context.addresses.carry_outline(image);
  context.qps.carry_outline(image);
  context.xrc.carry_outline(image);
  context.device_memory.carry_outline(image);
}

void reunite_families(const std::vector<DeviceContext*>& contexts) {
  std::map<std::pair<uint64_t, uint64_t>, const DeviceContext*> firsts;
  for (DeviceContext* context : contexts) {
    const DeviceContext& first =
        *firsts.try_emplace({context->family.device, context->family.inode}, context).first->second;
    context->pds.count_with(first.pds);
    context->device_memory.allocations.count_with(first.device_memory.allocations);
  }
}

// In the order of the outline.
std::vector<DeviceContext*> carried_contexts(const Clients& clients) {
  std::map<int, DeviceContext*> by_turn;
  for (const auto& [socket, client] : clients) {
    if (client.context) by_turn.emplace(client.carried_as, client.context.get());
  }
  std::vector<DeviceContext*> contexts;
  contexts.reserve(by_turn.size());
  for (const auto& [turn, context] : by_turn) contexts.push_back(context);
  return contexts;
}

}  // namespace

void carry_outline(state::Image& image, const Daemon& daemon, int but) {
  const Quota::Waiver waiver;
  daemon.shared.carry_outline(image);
  std::vector<int> sockets;  // as the saving daemon numbers them
  for (const auto& [socket, client] : daemon.clients) {
    const bool captures_only = client.capture && !client.context && !daemon.cm.manager().has_client(socket);
    ipc::require(!client.capture || captures_only, EBUSY, "a connection that captures frames has objects too");
    if (socket != but && !client.capture) sockets.push_back(socket);
  }
  image.carry(sockets);
  std::map<int, int> renumbered;
  for (const int socket : sockets) {
    Client loaded;
    Client* client = image.is_loading() ? &loaded : &daemon.clients.at(socket);
    image.carry(client->socket, client->peer, client->lanes);
    const int own = renumbered[socket] = client->socket.get();
    if (image.is_loading()) client = &daemon.clients.emplace(own, std::move(loaded)).first->second;
    client->carried_as = socket;
    carry_context(image, daemon.shared, *client);
  }
  daemon.cm.carry(image, [&](int socket) { return renumbered.at(socket); });
  if (!image.is_loading()) return;
  reunite_families(carried_contexts(daemon.clients));
  for (const net::Device& device : daemon.shared.devices.all()) impair_device(daemon.shared, device.number, true);
}

size_t room_for_progress(const Daemon& daemon) {
  constexpr size_t kForQp = 640, kForKey = 64, kForBusyQp = 8192, kMostBusy = 2048;
  size_t qps = 0, keys = 0;
  for (const DeviceContext* context : carried_contexts(daemon.clients)) {
    qps += context->qps.qps().all().size();
    keys += context->keys.changeable_count();
  }
  return (1 << 18) + qps * kForQp + std::min(qps, kMostBusy) * kForBusyQp + keys * kForKey;
}

void carry_progress(state::Image& image, const Daemon& daemon) {
  daemon.shared.carry_progress(image);
  const std::vector<DeviceContext*> contexts = carried_contexts(daemon.clients);
  for (DeviceContext* context : contexts) {
    context->async_events.carry_backlog(image);
    context->keys.carry_progress(image);
    context->cqs.carry_progress(image);
    context->srqs.carry_progress(image);
    context->qps.carry_progress(image);
  }
  for (const DeviceContext* context : contexts) context->copies.carry_progress(image);
}

void go_on(const Daemon& daemon, transport::Time pause) {
  daemon.shared.workers.release(pause);
  for (DeviceContext* context : carried_contexts(daemon.clients)) context->rings.claim();
  for (const net::Network::Change& change : daemon.shared.network.changes_in_take_over()) daemon.follow(change);
}

}  // namespace roced::control
