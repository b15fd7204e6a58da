#include "daemon/control/objects/client_base.h"

#include "ipc/device_tree.h"

namespace roced::control {
namespace {

Fds& append_copy(Fds& fds, const ipc::Fd& fd) {
  fds.push_back(fd.duplicate());
  return fds;
}

}  // namespace

ClientBase::ClientBase(Shared parts, const net::Device& opened, uint32_t lane_count, int socket, Fds& fds)
    : shared(std::move(parts)),
      device(opened),
      lanes(lane_count),
      async_events(append_copy(fds, rings.file()), shared.event_backlogs),
      workers(shared.workers, lanes, &doorbells.as<ipc::Doorbell>(), fds),
      copies(workers, rings, scratch, socket, shared.ended_engines) {}

ipc::Handle ClientBase::serve(const ipc::AllocPd& request) {
  std::shared_ptr<Pd> parent = request.parent != 0 ? pds.at(request.parent) : nullptr;
  ipc::require(!parent || !parent->parent, EINVAL, "a parent domain needs an ordinary PD");
  const keys::PdId id = parent ? parent->id : shared.keys.new_pd_id();
  const uint32_t handle = pds.reserve();
  pds.put(handle, std::make_shared<Pd>(Pd{id, handle, pd_count.take(), std::move(parent)}));
  return {handle};
}

ipc::Done ClientBase::serve(const ipc::DeallocPd& request) {
  pds.remove(request.handle);
  return {};
}

transport::Path ClientBase::find_path(const ibv_ah_attr& address) const {
  // The pingpongs leave out a GID that is all zeros.
  if (address.is_global == 0) {
    throw ipc::Error(EINVAL,
                     std::string("RoCE needs a GID: set ah_attr.is_global (for the pingpong tools, pass -g 0); ") +
                         ipc::kGidTableAdvice);
  }
  return shared.devices.network.find_path(device, address.grh, address.sl);
}

}  // namespace roced::control
