#include "daemon/transport/xrc.h"

#include "daemon/transport/requester/completer.h"
#include "daemon/transport/responder/responder.h"

namespace roced::transport {

bool deliver_xrc(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  if (packet.traits().is_response() == qp.is_xrc_target()) return runtime.drop(wire::Drop::kWrongTransport), true;
  if (qp.is_xrc_target()) {
    const bool taken = receive_request(runtime, qp, packet);
    qp.srq = nullptr;  // it may be gone by the next burst
    return taken;
  }
  return receive_response(runtime, qp, packet.as(without_service(packet.opcode())));
}

bool select_xrc_srq(const Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const XrcSrq* srq = runtime.xrc_srqs->find(qp.xrc_domain, packet.srq());
  if (srq == nullptr || (!packet.traits().has(wire::kFirst) && srq->id != qp.scratch->message.xrc_srq)) return false;
  qp.scratch->message.xrc_srq = srq->id;
  qp.actor.pd = srq->queue.pd();
  qp.srq = &srq->queue;
  return true;
}

const XrcSrq* xrc_srq_by_id(const Runtime& runtime, uint32_t srq_id) {
  const XrcSrq* srq = runtime.xrc_srqs->occupant(srq_id);
  return srq != nullptr && srq->id == srq_id ? srq : nullptr;
}

}  // namespace roced::transport
