#pragma once

#include <list>
#include <mutex>

#include "daemon/control/objects/client_qps.h"
#include "daemon/control/xrc_domains.h"

namespace roced::control {

// An XRC receive QP. It belongs to its domain, lasts while any context has a handle to it, and sends its events to all.
class XrcTarget : transport::EventSink {
 public:
  // It has no queues, and room for the SGEs of any SRQ.
  static constexpr ipc::QpShape kShape{1, 1, 1, ipc::kMaxSges, 0};
  static size_t bytes() { return kShape.bytes() + transport::Scratch::bytes(kShape); }

  // One context's handle.
  class Listener {
   public:
    Listener(std::shared_ptr<XrcTarget> target, transport::EventSink& events, uint32_t handle);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

   private:
    friend XrcTarget;

    std::shared_ptr<XrcTarget> target_;
    transport::EventSink& events_;
    uint32_t handle_;
    std::list<const Listener*>::iterator position_;
  };

  // `creator` is not used afterwards. Throws ipc::Error.
  XrcTarget(XrcDomains& domains, std::shared_ptr<XrcDomains::Domain> domain, const ClientBase& creator,
            ClientQps& creators_qps, const std::optional<ClientQps::Seat>& seat);
  XrcTarget(const XrcTarget&) = delete;
  XrcTarget& operator=(const XrcTarget&) = delete;
  ~XrcTarget() override;

  ClientQps::Qp& qp() { return qp_; }
  uint32_t number() const { return value(qp_.state->number); }

 private:
  void raise(ipc::Event event) override;

  const WorkerPool& workers_;
  QpPlacement& placement_;
  const net::Device& device_;
  const std::shared_ptr<User> user_;
  std::shared_ptr<XrcDomains::Domain> domain_;
  std::mutex mutex_;  // nobody who holds it waits for anything
  std::list<const Listener*> listeners_;
  ClientQps::Qp qp_;
};

}  // namespace roced::control
