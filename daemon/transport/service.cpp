#include "daemon/transport/service.h"

#include "daemon/transport/completer.h"
#include "daemon/transport/completions.h"
#include "daemon/transport/replier.h"
#include "daemon/transport/requester.h"
#include "daemon/transport/responder.h"

namespace roced::transport {
namespace {

using wire::Drop;

Drop check_connection(const QueuePair& qp, uint32_t link, const wire::Packet& packet) {
  if (!wire::is_rc(packet.opcode)) return Drop::kWrongTransport;
  if (qp.state() != IBV_QPS_RTS && qp.state() != IBV_QPS_RTR && qp.state() != IBV_QPS_SQD) return Drop::kQpNotReady;
  // Ours is the full-member default key, so either membership of that partition matches.
  if ((packet.pkey | 0x8000) != wire::kDefaultPkey) return Drop::kBadPkey;
  return link == qp.link && qp.envelope.is_return_path(packet) ? Drop::kNone : Drop::kWrongPath;
}

}  // namespace

bool deliver(Context& context, QueuePair& qp, uint32_t link, const wire::Packet& packet) {
  if (const Drop drop = check_connection(qp, link, packet); drop != Drop::kNone) [[unlikely]] {
    context.drop(drop);
    return false;
  }
  if (qp.state() == IBV_QPS_RTR && !std::exchange(qp.responder.established, true)) qp.raise(IBV_EVENT_COMM_EST);
  if (info(packet.opcode).is_response()) {
    receive_response(context, qp, packet);
  } else {
    receive_request(context, qp, packet);
  }
  return true;
}

Progress take_turn(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  Progress progress = Progress::kIdle;
  if (qp.state() != IBV_QPS_ERR) {
    if (context.now >= qp.requester.deadline) expire_deadline(context, qp);
    progress = retire(context, qp);
    // Requests leave half of the room to a long READ response, so that neither direction starves the other.
    const bool replying = owes_reply(qp);
    const uint32_t share = replying ? std::max(std::min(quota, sink.room()) / 2, 1U) : quota;
    const uint32_t before = sink.filled;
    progress = std::max(progress, send_requests(context, qp, sink, share));
    if (replying) progress = std::max(progress, send_replies(context, qp, sink, quota - (sink.filled - before)));
  }
  return qp.state() == IBV_QPS_ERR ? std::max(progress, flush(context, qp, quota)) : progress;
}

}  // namespace roced::transport
