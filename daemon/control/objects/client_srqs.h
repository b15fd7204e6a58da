#pragma once

#include "daemon/control/objects/client_base.h"

namespace roced::control {

// One context's shared receive queues.
class ClientSrqs {
 public:
  struct Srq {
    Quota::Charge charge;
    std::shared_ptr<Pd> pd;
    ipc::ReceiveShape shape;
    Block header;
    std::optional<Block> slots;
    std::optional<transport::SharedReceiveQueue> queue = std::nullopt;
  };

  explicit ClientSrqs(ClientBase& base) : base_(base) {}

  ipc::SrqState serve(const ipc::CreateSrq& request);
  ipc::SrqState serve(const ipc::ModifySrq& request);
  ipc::Done serve(const ipc::DestroySrq& request);

  const Handles<Srq>& srqs() const { return srqs_; }

 private:
  ClientBase& base_;
  Quota count_{base_.shared.quotas.srqs, base_.quotas.srqs};
  Handles<Srq> srqs_{"shared receive queue"};
};

}  // namespace roced::control
