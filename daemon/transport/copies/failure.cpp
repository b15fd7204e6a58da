#include "daemon/transport/copies/failure.h"

#include "daemon/transport/copies/waiting_packets.h"
#include "daemon/transport/key_access.h"
#include "daemon/transport/queues/completions.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/responder/replier.h"

namespace roced::transport {
namespace {

// Cancels the entries of the first one's stream for which test(entry, how many of them come before it) holds.
template <class Test>
void cancel_if(CopyQueue& queue, Test test) {
  const CopyEntry& first = queue[0];
  for (uint32_t index = 0, earlier = 0; index < queue.size(); index++) {
    CopyEntry& entry = queue[index];
    if (entry.stream != first.stream || entry.orphan != first.orphan || !test(entry, earlier++)) continue;
    if (entry.kind == CopyEntry::kPiece && !entry.orphan) entry.stream->gathered = 0;  // its packet must start again
    queue.cancel(entry);
  }
}

void cancel_all(CopyQueue& queue) {
  cancel_if(queue, [](const CopyEntry& /*entry*/, uint32_t /*earlier*/) { return true; });
}

// The first completion that waits for more of the responder's entries than `count`, or null.
HeldCompletion* held_behind(QueuePair& qp, uint32_t count) {
  for (uint32_t index = qp.responder.released; index != qp.responder.held; index++) {
    HeldCompletion& held = qp.held_at(index);
    if (held.copied && static_cast<int32_t>(held.after - count) > 0) return &held;
  }
  return nullptr;
}

void set_status(HeldCompletion& held, ibv_wc_status status) {
  ipc::Completion& completion = held.completion;
  completion.status = status;
  completion.opcode = IBV_WC_RECV;
  completion.byte_length = completion.immediate = completion.flags = 0;
}

void fail_source(Runtime& runtime, CopyQueue& queue, QueuePair& qp, const CopyEntry& failed) {
  if (qp.is_stopped() || failed.number < qp.requester.unacknowledged) {
    return cancel_if(queue,
                     [&](const CopyEntry& entry, uint32_t /*earlier*/) { return entry.number == failed.number; });
  }
  cancel_all(queue);
  work_of(qp, failed.number).status = IBV_WC_LOC_PROT_ERR;
  go_back(runtime, qp);  // so that the work fails in its turn
  qp.requester.barrier = true;
}

// On UC a WRITE that fails is lost, and the QP goes on.
void drop_write(Runtime& runtime, CopyQueue& queue, QueuePair& qp, const CopyEntry& failed) {
  const uint32_t finished = failed.stream->finished;
  cancel_if(queue, [&](const CopyEntry& entry, uint32_t earlier) {
    if (entry.action != failed.action || entry.key != failed.key || entry.address != failed.address) return false;
    HeldCompletion* held = entry.fault == Fault::kAccessWithImmediate ? held_behind(qp, finished + earlier) : nullptr;
    if (held != nullptr) set_status(*held, IBV_WC_LOC_ACCESS_ERR);
    return true;
  });
  const keys::Access& open = qp.scratch->message.write;
  if (qp.responder.open == wire::Operation::kWrite && open.key == failed.key && open.address == failed.address)
    qp.responder.open = wire::Operation::kUnknown;
  if (failed.stream->placed != 0) drop_waiting_packets(runtime, qp, Stream::kResponder);
  runtime.drop(wire::Drop::kRefusedMessage);
}

void fail_responder(Runtime& runtime, CopyQueue& queue, QueuePair& qp, const CopyEntry& failed) {
  if (qp.service == wire::Service::kUc && failed.fault != Fault::kBadReceiveBuffer)
    return drop_write(runtime, queue, qp, failed);
  // Responses to earlier READs may lie behind it, and are still due.
  const wire::Psn psn(failed.number);
  cancel_if(queue, [&](const CopyEntry& entry, uint32_t /*earlier*/) {
    return !qp.is_reliable() || entry.kind == CopyEntry::kPlace || entry.kind == CopyEntry::kAtomic ||
           wire::Psn(entry.number).since(psn) < wire::Psn::kHalfRange;
  });
  drop_waiting_packets(runtime, qp, Stream::kResponder);

  HeldCompletion* const own = held_behind(qp, failed.stream->finished);
  for (uint32_t index = qp.responder.held; own != nullptr;) {
    HeldCompletion& held = qp.held_at(--index);
    set_status(held, IBV_WC_WR_FLUSH_ERR);
    if (&held == own) break;
  }
  if (qp.state() == IBV_QPS_ERR) return;
  const std::optional<ibv_wc_status> status = effects_of(failed.fault).receive;
  const bool in_completion = own != nullptr && status;
  if (in_completion) set_status(*own, *status);
  if (qp.is_reliable()) return refuse_from(qp, {failed.fault, in_completion, psn});
  enter_error(runtime, qp, Failure::kReceiveFailed, IBV_WC_LOC_PROT_ERR);
  if (!in_completion && qp.responder.has_receive) fail_receive(runtime, qp, IBV_WC_LOC_PROT_ERR);
}

}  // namespace

void fail_copy(Runtime& runtime, CopyQueue& queue) {
  const CopyEntry failed = queue[0];
  if (failed.kind == CopyEntry::kNothing) return;  // only a client that writes to the ring can fail one of these
  if (failed.orphan) return cancel_all(queue);
  QueuePair& qp = *failed.stream->qp;
  if (failed.key == keys::Key() && failed.role == Stream::kResponder) return queue.cancel(queue[0]);  // a lost reply
  if (failed.key != keys::Key())
    record_refusal(runtime, qp, failed.action, keys::Refusal::kMemoryGone,
                   {failed.key, failed.address, failed.bytes, 0});
  if (failed.role == Stream::kSources) return fail_source(runtime, queue, qp, failed);
  if (failed.role == Stream::kResponder) return fail_responder(runtime, queue, qp, failed);
  cancel_all(queue);
  drop_waiting_packets(runtime, qp, Stream::kResults);
  if (!qp.is_stopped()) work_of(qp, failed.number).status = IBV_WC_LOC_PROT_ERR;
}

}  // namespace roced::transport
