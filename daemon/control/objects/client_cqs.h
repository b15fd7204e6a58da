#pragma once

#include <mutex>

#include "daemon/control/objects/client_base.h"
#include "daemon/control/objects/cq_moderation.h"

namespace roced::control {

// One context's CQs and completion channels.
class ClientCqs {
 public:
  struct Channel {
    Quota::Charge charge;
    uint32_t handle;
    EventSocket events;
  };

  struct Cq {
    Quota::Charge charge;
    std::shared_ptr<Channel> channel;
    ipc::CqShape shape;
    Block header;
    std::optional<Block> lanes;
    std::optional<transport::CompletionQueue> queue = std::nullopt;
    std::unique_ptr<CqModeration> moderation = nullptr;
  };

  explicit ClientCqs(ClientBase& base) : base_(base) {}

  ipc::Handle serve(const ipc::CreateChannel& request, Fds& fds);
  ipc::Done serve(const ipc::DestroyChannel& request);
  ipc::CqCreated serve(const ipc::CreateCq& request);
  ipc::CqCreated serve(const ipc::ResizeCq& request);
  ipc::Done serve(const ipc::ModerateCq& request);
  ipc::Done serve(const ipc::DestroyCq& request);

  // For any thread: no CQ gets another completion.
  void silence();

  uint64_t channel_count() const { return channel_count_.used(); }
  const Handles<Cq>& cqs() const { return cqs_; }

  void carry_outline(state::Image& image);
  void carry_progress(state::Image& image) const;

 private:
  ipc::CqShape shape_for(uint32_t depth) const;
  void open_queue(Cq& cq, uint32_t handle) const;

  ClientBase& base_;
  Quota channel_count_{base_.shared.quotas.channels, base_.quotas.channels},
      cq_count_{base_.shared.quotas.cqs, base_.quotas.cqs};
  Handles<Channel> channels_{"completion channel"};
  std::mutex changing_;  // held while `cqs_` gains or loses one
  Handles<Cq> cqs_{"completion queue"};
};

}  // namespace roced::control
