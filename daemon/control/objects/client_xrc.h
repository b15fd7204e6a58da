#pragma once

#include "daemon/control/objects/xrc_target.h"

namespace roced::control {

// One context's part in XRC domains: those that it has open, its SRQs in them, and its handles to their receive QPs.
class ClientXrc {
 public:
  ClientXrc(ClientBase& base, XrcDomains& all, const ClientCqs& cqs, const ClientSrqs& srqs, ClientQps& qps)
      : base_(base), all_(all), cqs_(cqs), srqs_(srqs), qps_(qps) {}
  ClientXrc(const ClientXrc&) = delete;
  ClientXrc& operator=(const ClientXrc&) = delete;
  // Afterwards no receive QP can use the context's SRQs or CQs.
  ~ClientXrc();

  ipc::Handle serve(const ipc::OpenXrcDomain& request, uid_t user);
  ipc::Done serve(const ipc::CloseXrcDomain& request);
  ipc::Handle serve(const ipc::AddXrcSrq& request);
  ipc::Done serve(const ipc::RemoveXrcSrq& request);
  ipc::XrcQpOpened serve(const ipc::OpenXrcQp& request);

  void carry_outline(state::Image& image);

 private:
  struct OpenDomain {
    Quota::Charge charge;
    uint32_t handle;
    std::shared_ptr<XrcDomains::Domain> domain;
  };

  struct OpenQp {
    Quota::Charge count, bytes;
    std::shared_ptr<OpenDomain> domain;
    std::optional<XrcTarget::Listener> listener = std::nullopt;
    uint32_t handle = 0;
    worker::ListHook listed{};
  };

  struct Srq {
    std::shared_ptr<OpenDomain> domain;
    std::shared_ptr<ClientSrqs::Srq> srq;
    std::shared_ptr<ClientCqs::Cq> cq;
    transport::XrcSrq listed;
  };

  // Returns its number.
  uint32_t list(uint32_t srq_handle, uint32_t domain_handle, uint32_t cq_handle, uint32_t id);
  // With no `seat` it makes a receive QP, and otherwise opens that one, or makes it there. Returns its number.
  uint32_t open_qp(uint32_t handle, uint32_t domain_handle, const std::optional<ClientQps::Seat>& seat);

  ClientBase& base_;
  XrcDomains& all_;
  const ClientCqs& cqs_;
  const ClientSrqs& srqs_;
  ClientQps& qps_;
  Handles<OpenDomain> domains_{"XRC domain"};
  boost::intrusive::list<OpenQp, boost::intrusive::member_hook<OpenQp, worker::ListHook, &OpenQp::listed>,
                         boost::intrusive::constant_time_size<false>>
      open_qps_;
  std::map<uint32_t, Srq> listed_;  // by the SRQ's handle
};

}  // namespace roced::control
