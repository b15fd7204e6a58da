#pragma once

#include <atomic>

#include "daemon/keys/key.h"
#include "daemon/transport/path.h"
#include "ipc/bounds.h"
#include "ipc/support/mapping.h"

namespace roced::transport {

// Where an address handle leads. It never changes; a new path gets a new Address.
struct Address {
  uint32_t handle;
  keys::PdId pd;
  uint32_t mtu;  // in bytes
  Path path;
  wire::OuterHeaders outer_headers{path.route};
};

// One context's address handles, as workers see them. The low bits of a handle choose its slot. Like a grant, an
// address may be used until the worker next announces quiescence.
class AddressBook {
 public:
  static constexpr uint32_t slot_of(uint32_t handle) { return handle % ipc::kMaxAddresses; }

  const Address* find(uint32_t handle) const {
    const Address* address = slot(handle).load(std::memory_order_acquire);
    return address != nullptr && address->handle == handle ? address : nullptr;
  }
  // For the control thread. Null empties the slot.
  void set(uint32_t handle, const Address* address) { slot(handle).store(address, std::memory_order_release); }

 private:
  using Slot = std::atomic<const Address*>;
  Slot& slot(uint32_t handle) const { return reinterpret_cast<Slot*>(slots_.data())[slot_of(handle)]; }

  ipc::Mapping slots_ = ipc::Mapping::anonymous(ipc::kMaxAddresses * sizeof(Slot));
};

}  // namespace roced::transport
