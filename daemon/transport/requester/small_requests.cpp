#include "daemon/transport/requester/small_requests.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"

namespace roced::transport {
namespace {

constexpr uint32_t kSmallestMtu = 256;

// Sends requests while they are all `op`. It works on local copies of the QP's state, which the compiler would
// otherwise load again after every store to a frame.
template <ipc::Op op>
[[gnu::flatten]] uint32_t send_run(Context& context, QueuePair& qp, FrameSink& sink, uint32_t most) {
  constexpr OperationInfo kOperation = info(op);
  RequesterState& state = qp.requester;
  if (kOperation.awaits_response())
    most = std::min(
        most, qp.attributes.max_rd_atomic - std::min<uint32_t>(qp.attributes.max_rd_atomic, state.awaiting_responses));
  const keys::Table& keys = context.keys;
  const keys::Actor actor = qp.actor;
  const wire::Qpn peer = qp.peer();
  const uint64_t first = state.next;
  SendQueue sends = qp.sends;
  uint32_t count = 0;
  for (SendWork* work = nullptr; count < most && (work = sends.peek()) != nullptr; count++) {
    const ipc::SendWqe& wqe = work->wqe;
    if (wqe.op != op || wqe.count != 1 || (wqe.flags & (IBV_SEND_FENCE | IBV_SEND_INLINE)) != 0) [[unlikely]]
      break;
    LocalBuffer& buffer = work->buffers().front();
    const uint32_t length = buffer.sge.length;
    if (kOperation.flow == Flow::kAtomic ? length != sizeof(uint64_t) : length > kSmallestMtu) [[unlikely]]
      break;
    buffer.generation = keys::Generation::kAny;
    const keys::Grant grant = check_buffer(keys, actor, buffer, kOperation.carries_data() ? 0 : IBV_ACCESS_LOCAL_WRITE);
    if (!grant) [[unlikely]]
      break;
    work->length = length;
    const uint8_t* bytes = grant.backing->mapped_at(grant.offset, length);
    if (kOperation.carries_data() && bytes == nullptr) {
      bytes = grant.backing->allows_library_copies() ? sends.staged_copy(*work) : nullptr;
      if (bytes == nullptr) break;
    }

    const wire::Headers headers{.opcode = kOperation.opcodes.only,
                                .solicited = op == ipc::Op::kSend && (wqe.flags & IBV_SEND_SOLICITED) != 0,
                                .ack_request = true,
                                .destination = peer,
                                .psn = wire::Psn(first + count),
                                .rkey = wqe.key,
                                .address = wqe.address,
                                .dma_length = length,
                                .operand = wqe.atomic.swap_or_add,
                                .compare = wqe.atomic.compare};
    const wire::Draft draft =
        wire::write_headers(sink.next(), qp.outer_headers, headers, kOperation.carries_data() ? length : 0);
    if (kOperation.carries_data()) memory::copy(draft.payload, bytes, length);
    if (kOperation.carries_data() && !grant.backing->is_intact()) [[unlikely]]
      break;
    sink.commit(draft.frame_bytes);
    work->first = first + count;
    work->end = first + count + 1;
    work->status = IBV_WC_SUCCESS;
    work->ticket = keys::Ticket::kNone;
    work->must_invalidate = work->resumed = false;
    sends.accept();
  }
  qp.sends = sends;
  state.sending = state.started += count;
  state.next = state.high = state.assigned += count;
  if (kOperation.awaits_response()) state.awaiting_responses += count;
  return count;
}

}  // namespace

[[gnu::noinline]] uint32_t send_small_requests(Context& context, QueuePair& qp, FrameSink& sink, uint32_t quota) {
  const RequesterState& state = qp.requester;
  const uint64_t in_flight = state.next - state.unacknowledged;
  if (qp.service != wire::Service::kRc || qp.state() != IBV_QPS_RTS || state.barrier || state.rnr_waiting ||
      state.sending != qp.sends.fetched() || state.next != state.assigned || in_flight >= state.window.packets()) {
    return 0;
  }
  const SendWork* work = qp.sends.peek();
  if (work == nullptr) return 0;
  const uint32_t most =
      std::min({quota, sink.room_for_small(), static_cast<uint32_t>(state.window.packets() - in_flight)});
  switch (work->wqe.op) {
    case ipc::Op::kWrite: return send_run<ipc::Op::kWrite>(context, qp, sink, most);
    case ipc::Op::kSend: return send_run<ipc::Op::kSend>(context, qp, sink, most);
    case ipc::Op::kRead: return send_run<ipc::Op::kRead>(context, qp, sink, most);
    case ipc::Op::kFetchAdd: return send_run<ipc::Op::kFetchAdd>(context, qp, sink, most);
    default: return 0;
  }
}

}  // namespace roced::transport
