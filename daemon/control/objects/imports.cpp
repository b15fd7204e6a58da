#include "daemon/control/objects/imports.h"

#include "daemon/control/device_limits.h"
#include "daemon/keys/registration.h"

namespace roced::control {
namespace {

// The first member of the family that has what is wanted. Nothing here waits, so it stays while it is used.
template <class Has>
DeviceContext& find_member(const Clients& clients, FileId family, const char* otherwise, Has has) {
  for (const auto& [socket, client] : clients) {
    if (client.context && client.context->family == family && has(*client.context)) return *client.context;
  }
  throw ipc::Error(ENOENT, otherwise);
}

}  // namespace

ipc::Handle serve_import(const Clients& clients, Client& client, const ipc::ImportContext& /*request*/,
                         const Fds& sent) {
  ipc::require(sent.size() == 1, EMFILE, "the cmd_fd did not reach the daemon");
  const DeviceContext& member =
      find_member(clients, FileId::of(sent.front().get()), "the descriptor is not the cmd_fd of an open context",
                  [](const DeviceContext& /*any*/) { return true; });
  if (DeviceContext* context = client.context.get()) {
    ipc::require(&context->device == &member.device && context->pds.all().empty() &&
                     context->device_memory.allocations.all().empty(),
                 EINVAL, "only a new context on the same device can be an imported one");
    require_same_lanes(context->lanes, member.lanes);
    context->family = member.family;
    context->pds.count_with(member.pds);
    context->device_memory.allocations.count_with(member.device_memory.allocations);
  }
  return {member.device.number};
}

ipc::Handle serve_import(const Clients& clients, DeviceContext& context, const ipc::ImportPd& request) {
  DeviceContext& owner = find_member(clients, context.family, "there is no such protection domain",
                                     [&](const DeviceContext& one) { return one.pds.all().contains(request.handle); });
  Pd& original = owner.pds.at(request.handle)->root();
  const uint32_t handle = context.pds.reserve();
  auto pd = std::make_shared<Pd>(Pd{original.id, handle, context.pd_count.take(), nullptr, true});
  owner.keys.share(original);
  for (DeviceContext* sharer : {&owner, &context}) sharer->workers.include_all();
  context.pds.put(handle, std::move(pd));
  return {handle};
}

ipc::RegionImported serve_import(const Clients& clients, const DeviceContext& context,
                                 const ipc::ImportRegion& request) {
  const DeviceContext& owner =
      find_member(clients, context.family, "there is no such region",
                  [&](const DeviceContext& one) { return one.keys.holdings().contains(request.handle); });
  const ClientKeys::Holding& holding = owner.keys.holdings().at(request.handle);
  ipc::require(holding.memory != nullptr && holding.pd->id == context.pds.at(request.pd)->id, EINVAL,
               "the handle is not that of a region in this PD");
  return {keys::key_of(*holding.entry).value(), holding.memory->backing.length()};
}

ipc::Done serve_import(const Clients& clients, const DeviceContext& context, const ipc::ImportDeviceMemory& request,
                       Fds& fds) {
  const DeviceContext& owner = find_member(
      clients, context.family, "there is no such device memory",
      [&](const DeviceContext& one) { return one.device_memory.allocations.all().contains(request.handle); });
  fds.push_back(owner.device_memory.allocations.at(request.handle)->file.duplicate());
  return {};
}

}  // namespace roced::control
