#pragma once

#include "daemon/control/event_pipe.h"
#include "daemon/control/handles.h"
#include "daemon/control/nic.h"

namespace roced::control {

// One context's QPs, CQs, completion channels and doorbells. Every failure throws ipc::Error and changes nothing.
// Descriptors for the client are appended to `fds`.
class ClientQueues {
 public:
  using Fds = std::vector<ipc::Fd>;

  ClientQueues(Nic& nic, const net::Device& device, const Handles<Pd>& pds, Fds& fds);
  ClientQueues(const ClientQueues&) = delete;
  ClientQueues& operator=(const ClientQueues&) = delete;
  ~ClientQueues();

  ipc::Handle serve(const ipc::CreateChannel& request, Fds& fds);
  ipc::Done serve(const ipc::DestroyChannel& request);
  ipc::CqCreated serve(const ipc::CreateCq& request, Fds& fds);
  ipc::Done serve(const ipc::DestroyCq& request);
  ipc::QpCreated serve(const ipc::CreateQp& request, Fds& fds);
  ipc::Done serve(const ipc::ModifyQp& request);
  ibv_qp_attr serve(const ipc::QueryQp& request);
  ipc::Done serve(const ipc::DestroyQp& request);

  // Nothing if that QP has been destroyed.
  std::optional<wire::Qpn> number_of(keys::QpId id) const;

 private:
  struct Channel;
  struct Cq;
  struct Qp;

  ipc::Mapping share(const char* name, size_t bytes, Fds& fds);
  ipc::Doorbell& doorbell(uint32_t worker) const;
  transport::Path find_path(const ibv_ah_attr& address) const;

  Nic& nic_;
  const net::Device& device_;
  const Handles<Pd>& pds_;
  Quota channel_count_, cq_count_, qp_count_, bytes_;
  ipc::Mapping doorbells_;
  EventPipe async_events_;
  std::vector<ipc::Fd> wake_fds_;
  Handles<Channel> channels_{"completion channel"};
  Handles<Cq> cqs_{"completion queue"};
  Handles<Qp> qps_{"queue pair"};
};

}  // namespace roced::control
