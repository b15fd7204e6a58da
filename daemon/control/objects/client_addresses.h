#pragma once

#include <deque>

#include "daemon/control/objects/client_base.h"

namespace roced::control {

// One context's address handles.
class ClientAddresses {
 public:
  explicit ClientAddresses(ClientBase& base) : base_(base) {}

  ipc::Handle serve(const ipc::CreateAddress& request);
  ipc::Done serve(const ipc::DestroyAddress& request);
  // Finds every path again. A handle whose path is gone keeps the old one.
  void refresh_paths();

  const transport::AddressBook& book() const { return book_; }
  uint64_t count() const { return count_.used(); }

  void carry_outline(state::Image& image);

 private:
  struct Holding {
    Quota::Charge charge;
    std::shared_ptr<Pd> pd;
    ibv_ah_attr attributes;
    std::unique_ptr<transport::Address> address = nullptr;
  };

  std::unique_ptr<transport::Address> resolve(uint32_t handle, const Holding& holding) const;

  ClientBase& base_;
  Quota count_{base_.shared.quotas.addresses, base_.quotas.address_handles};
  transport::AddressBook book_;
  std::map<uint32_t, Holding> holdings_;
  std::deque<uint32_t> recycled_;  // the next handle of each slot that has been used and is free
};

}  // namespace roced::control
