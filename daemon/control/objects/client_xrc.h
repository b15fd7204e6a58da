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

 private:
  struct OpenDomain {
    Quota::Charge charge;
    std::shared_ptr<XrcDomains::Domain> domain;
  };

  struct OpenQp {
    Quota::Charge count, bytes;
    std::shared_ptr<OpenDomain> domain;
    std::optional<XrcTarget::Listener> listener = std::nullopt;
  };

  struct Srq {
    std::shared_ptr<OpenDomain> domain;
    std::shared_ptr<ClientSrqs::Srq> srq;
    std::shared_ptr<ClientCqs::Cq> cq;
    transport::XrcSrq listed;
  };

  ClientBase& base_;
  XrcDomains& all_;
  const ClientCqs& cqs_;
  const ClientSrqs& srqs_;
  ClientQps& qps_;
  Handles<OpenDomain> domains_{"XRC domain"};
  std::map<uint32_t, Srq> listed_;  // by the SRQ's handle
};

}  // namespace roced::control
