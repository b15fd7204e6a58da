#pragma once

#include "daemon/control/objects/client_base.h"
#include "ipc/import_messages.h"
#include "ipc/support/mapping.h"

namespace roced::control {

// One context's device memory. Each allocation is a file, which the library maps and registers as it would any other.
// The daemon keeps it for the contexts that may import it.
class ClientDeviceMemory {
 public:
  struct Allocation {
    Quota::Charge charge;
    ipc::Fd file;
  };

  explicit ClientDeviceMemory(ClientBase& base)
      : limits_(base.limits), count_(base.shared.quotas.device_memories, 64) {}

  ipc::Handle serve(const ipc::AllocDeviceMemory& request, Fds& fds) {
    require_feature(limits_, ipc::kDeviceMemory);
    ipc::require(request.length >= 1 && request.length <= ipc::kMaxDeviceMemory, EINVAL,
                 "the length must be from 1 to max_dm_size");
    const auto allocation = std::make_shared<Allocation>(
        Allocation{count_.take(), ipc::make_sealed_memory("roced-device-memory", request.length)});
    fds.push_back(allocation->file.duplicate());
    const uint32_t handle = allocations.reserve();
    allocations.put(handle, allocation);
    return {handle};
  }
  ipc::Done serve(const ipc::FreeDeviceMemory& request) {
    allocations.remove(request.handle);
    return {};
  }

  void carry_outline(state::Image& image);

 private:
  const ipc::DeviceLimits& limits_;
  Quota count_;

 public:
  Handles<Allocation> allocations{"device memory"};
};

}  // namespace roced::control
