#include "lib/objects/strict_queues.h"

#include "lib/objects/srq.h"

namespace roced::lib {
namespace {

// A success is that of the next signaled request. A failure may be that of any, so it frees all that have completed.
void free_send_slots(Qp& qp, bool failed) {
  const ipc::QueueView<ipc::SendWqe>& ring = qp.sends.ring();
  const uint32_t completed = qp.sends.completed();
  uint32_t next = failed ? completed : qp.sends.polled.load();
  while (next != completed && (ring.at(next++).flags & IBV_SEND_SIGNALED) == 0 && !qp.signal_all) continue;
  qp.sends.polled = next;
}

// A QP may have no send or no receive side.
template <class Change>
void change_cqs(const Qp& qp, Change change) {
  for (ibv_cq* handle : {qp.qp_base.send_cq, qp.qp_base.recv_cq}) {
    if (handle == nullptr) continue;
    const std::lock_guard lock(Cq::of(handle).lock);
    change(Cq::of(handle));
  }
}

}  // namespace

bool wants_strict_queues(const Context& context) {
  const char* value = secure_getenv("ROCED_STRICT_QUEUES");
  const std::string text = value != nullptr ? value : "";
  if (text.empty() || text == "0" || text == "1")
    return text == "1" || context.limits().queues != ipc::QueueRules::kOwn;
  throw ipc::Error(EINVAL, "ROCED_STRICT_QUEUES is '" + text + "', but must be 0 or 1");
}

void make_strict(Qp& qp) {
  qp.strict = true;
  qp.sends.hold_slots_until_polled();
  qp.receives.hold_slots_until_polled();
  change_cqs(qp, [&](Cq& cq) { cq.strict_qps[qp.qp_base.qp_num] = &qp; });
  if (auto* srq = static_cast<Srq*>(qp.qp_base.srq)) {
    const std::lock_guard lock(srq->receives.lock);
    srq->receives.hold_slots_until_polled();
  }
}

void free_all_slots(Qp& qp) {
  if (!qp.strict) return;
  qp.sends.polled = qp.sends.completed();
  qp.receives.polled = qp.receives.completed();
}

void forget_strict(Qp& qp) {
  if (qp.strict) change_cqs(qp, [&](Cq& cq) { cq.strict_qps.erase(qp.qp_base.qp_num); });
}

void free_slots(Cq& cq, const ipc::Completion& completion) {
  const auto found = cq.strict_qps.find(completion.qpn);
  if (found == cq.strict_qps.end()) return;
  Qp& qp = *found->second;
  if ((completion.opcode & IBV_WC_RECV) == 0) return free_send_slots(qp, completion.status != IBV_WC_SUCCESS);
  (qp.qp_base.srq != nullptr ? static_cast<Srq*>(qp.qp_base.srq)->receives : qp.receives).polled++;
}

}  // namespace roced::lib
