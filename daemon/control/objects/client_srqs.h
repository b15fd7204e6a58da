#pragma once

#include "daemon/control/objects/client_base.h"

namespace roced::control {

// One context's shared receive queues.
class ClientSrqs {
 public:
  struct Srq {
    Quota::Charge charge;
    std::shared_ptr<Pd> pd;
    uint32_t handle;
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

  void carry_outline(state::Image& image);
  void carry_progress(state::Image& image) const;

 private:
  void open_queue(Srq& srq) const;

  ClientBase& base_;
  Quota count_{base_.shared.quotas.srqs, base_.quotas.srqs};
  Handles<Srq> srqs_{"shared receive queue"};
};

}  // namespace roced::control
