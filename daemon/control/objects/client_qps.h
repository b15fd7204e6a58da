#pragma once

#include "daemon/control/objects/client_addresses.h"
#include "daemon/control/objects/client_cqs.h"
#include "daemon/control/objects/client_srqs.h"
#include "daemon/control/qp_placement.h"

namespace roced::control {

// One context's queue pairs.
class ClientQps {
 public:
  struct Qp {
    Quota::Charge charge;
    std::shared_ptr<Pd> pd;
    std::shared_ptr<ClientCqs::Cq> send_cq, receive_cq;
    std::shared_ptr<ClientSrqs::Srq> srq;
    Block rings, scratch;
    std::unique_ptr<worker::ScheduledQp> state = nullptr;  // the worker's, apart from what never changes

    // Among its process's QPs, as that says.
    uint32_t nth() const { return rings.as<ipc::QueueHeader>().nth_qp; }
  };

  // Only a `privileged` client may use a controlled Q_Key.
  ClientQps(ClientBase& base, const ClientCqs& cqs, const ClientSrqs& srqs, const ClientAddresses& addresses,
            QpPlacement& placement, const std::optional<transport::CongestionSettings>& congestion, bool privileged)
      : base_(base),
        cqs_(cqs),
        srqs_(srqs),
        addresses_(addresses),
        placement_(placement),
        congestion_(congestion),
        privileged_(privileged) {}
  ClientQps(const ClientQps&) = delete;
  ClientQps& operator=(const ClientQps&) = delete;
  ~ClientQps() { clear(); }

  ipc::QpCreated serve(const ipc::CreateQp& request);
  ipc::Done serve(const ipc::ModifyQp& request);
  ibv_qp_attr serve(const ipc::QueryQp& request);
  ipc::Done serve(const ipc::AttachGroup& request);
  ipc::Done serve(const ipc::DetachGroup& request);
  ipc::Done serve(const ipc::DestroyQp& request);

  // Destroys them all.
  void clear();
  // Finds every connection's path again. A QP whose path is gone keeps the old one.
  void refresh_paths();
  // Null if it is not one of these.
  const Qp* find(wire::Qpn number) const;
  // For any strand. False if the QP's worker is stalled, or has not been given the QP yet.
  bool try_on_owner(const Qp& qp, const std::function<void(WorkerState, worker::ScheduledQp&)>& command) const;
  const Handles<Qp>& qps() const { return qps_; }

  struct Traffic {
    void add(const transport::QpCounters& counters);

    transport::Traffic sent, received;
  };
  // Of all that it has had, but for XRC receive QPs. It never falls, and does not wait for a stalled worker.
  Traffic traffic() const;

  // Where a QP was under the last daemon.
  struct Seat {
    wire::Qpn number;
    uint16_t lane;
  };
  // Gives the QP a number, and hands it to that worker.
  void place(const Qp& qp);
  void place(const Qp& qp, const Seat& seat);
  // Lists an XRC receive QP, which is not this context's to take from its worker.
  uint32_t reserve_handle() { return qps_.reserve(); }
  void add_shared(uint32_t handle, std::shared_ptr<Qp> qp) { qps_.put(handle, std::move(qp)); }
  bool is_privileged() const { return privileged_; }
  Quota& count() { return count_; }
  QpPlacement& placement() const { return placement_; }
  const transport::CongestionSettings* congestion() const { return congestion_ ? &*congestion_ : nullptr; }

  void carry_outline(state::Image& image);
  void carry_progress(state::Image& image) const;

 private:
  void set_up(Qp& qp, uint32_t handle, wire::Service service, bool signal_all, const ipc::QpShape& shape) const;
  void note_placed(const Qp& qp);
  // Gives the number back, once the worker has let go.
  void unplace(const Qp& qp);
  // Runs `command` on the QP's worker.
  void on_owner(const Qp& qp, const std::function<void(WorkerState)>& command) const;
  // The same for many QPs, a few at a time, so that the workers keep serving their links.
  void for_each_on_owner(const std::function<void(WorkerState, worker::ScheduledQp&)>& command) const;
  // The same for all but XRC receive QPs, and those of a stalled worker.
  void try_each_on_owner(const std::function<void(const worker::ScheduledQp&)>& visit) const;

  ClientBase& base_;
  const ClientCqs& cqs_;
  const ClientSrqs& srqs_;
  const ClientAddresses& addresses_;
  QpPlacement& placement_;
  const std::optional<transport::CongestionSettings>& congestion_;
  bool privileged_;
  Quota count_{base_.shared.quotas.qps, base_.quotas.qps};
  Handles<Qp> qps_{"queue pair"};
  std::vector<worker::ScheduledQp*> carried_;  // as of the last outline
  Traffic of_destroyed_;
  mutable Traffic reported_;
  std::map<const void*, std::array<uint32_t, ipc::kMaxWorkers>> users_;  // of each CQ and SRQ: its QPs on each worker
  std::set<std::pair<uint32_t, wire::Gid>> memberships_;                 // by QP handle
};

}  // namespace roced::control
