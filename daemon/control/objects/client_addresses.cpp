#include "daemon/control/objects/client_addresses.h"

namespace roced::control {

std::unique_ptr<transport::Address> ClientAddresses::resolve(uint32_t handle, const Holding& holding) const {
  return std::make_unique<transport::Address>(
      transport::Address{handle, holding.pd->id, 128U << base_.device.mtu, base_.find_path(holding.attributes)});
}

ipc::Handle ClientAddresses::serve(const ipc::CreateAddress& request) {
  ipc::require(request.attributes.port_num == 1, EINVAL, "the only port is 1");
  Holding holding{count_.take(), base_.pds.at(request.pd), request.attributes};
  // The first handle of a slot has a bit set above it, so that a zeroed request names nothing.
  const uint32_t handle = recycled_.empty() ? ipc::kMaxAddresses + holdings_.size() : recycled_.front();
  holding.address = resolve(handle, holding);
  book_.set(handle, holdings_.emplace(handle, std::move(holding)).first->second.address.get());
  if (!recycled_.empty()) recycled_.pop_front();
  return {handle};
}

ipc::Done ClientAddresses::serve(const ipc::DestroyAddress& request) {
  ipc::require(holdings_.contains(request.handle), ENOENT, "there is no such address handle");
  const uint32_t next = request.handle + ipc::kMaxAddresses;
  recycled_.push_back(next < ipc::kMaxAddresses ? next + ipc::kMaxAddresses : next);
  // A program may destroy a handle right after posting to it, so sends that are already posted get a turn first.
  base_.workers.on_each([](WorkerState /*unused*/) {});
  book_.set(request.handle, nullptr);
  base_.workers.await_revocation();
  holdings_.erase(request.handle);
  return {};
}

void ClientAddresses::refresh_paths() {
  std::vector<std::unique_ptr<transport::Address>> outdated;
  for (auto& [handle, holding] : holdings_) {
    try {
      std::unique_ptr<transport::Address> fresh = resolve(handle, holding);
      if (fresh->path == holding.address->path && fresh->mtu == holding.address->mtu) continue;
      outdated.push_back(std::exchange(holding.address, std::move(fresh)));
      book_.set(handle, holding.address.get());
    } catch (const ipc::Error&) {
      continue;
    }
  }
  if (!outdated.empty()) base_.workers.await_revocation();
}

}  // namespace roced::control
