#include "daemon/transport/requester/whole_messages.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"

namespace roced::transport {
namespace {

// With a constant operation the compiler drops the headers and checks that cannot apply.
template <ipc::Op op>
bool send_whole(Runtime& runtime, QueuePair& qp, FrameSink& sink, SendWork& work, uint64_t number) {
  constexpr OperationInfo kOperation = info(op);
  constexpr wire::OpcodeInfo kOpcode = info(kOperation.opcodes.only);
  const ipc::SendWqe& wqe = work.wqe;
  if (kOperation.awaits_response() && qp.requester.awaiting_responses >= qp.attributes.max_rd_atomic) return false;

  uint32_t length = wqe.count;
  keys::Grant grant{};
  if (work.is_inline()) {
    if (!kOperation.carries_data() || length > qp.mtu() || !qp.sends.peek_inline(work)) return false;
    work.length = length;
  } else {
    if (wqe.count != 1) return false;
    LocalBuffer& buffer = work.buffers().front();
    work.length = length = buffer.sge.length;
    if (kOperation.flow == Flow::kAtomic ? length != sizeof(uint64_t) : length - 1 >= qp.mtu()) return false;
    buffer.generation = keys::Generation::kAny;
    grant = check_buffer(runtime, qp.actor, buffer, kOperation.carries_data() ? 0 : IBV_ACCESS_LOCAL_WRITE);
    if (!grant) return false;
  }

  const bool uses_receive = kOpcode.operation == wire::Operation::kSend || kOpcode.has(wire::kImmediate);
  const wire::Headers headers{.opcode = kOperation.opcodes.only,
                              .solicited = uses_receive && (wqe.flags & IBV_SEND_SOLICITED) != 0,
                              .ack_request = op != ipc::Op::kRead,
                              .reading = op == ipc::Op::kRead ? qp.requester.reading : uint8_t{0},
                              .destination = qp.peer(),
                              .psn = wire::Psn(number),
                              .rkey = wqe.key,
                              .address = wqe.address,
                              .dma_length = length,
                              .immediate = wqe.immediate,
                              .operand = wqe.atomic.swap_or_add,
                              .compare = wqe.atomic.compare};
  const wire::Draft draft =
      wire::write_headers(sink.next(), qp.outer_headers, headers, kOperation.carries_data() ? length : 0);
  const CopyFor packet{Stream::kSources, number};
  const ipc::Sge& sge = work.buffers().data()->sge;
  const Copy copy = !kOperation.carries_data() ? commit_frame(runtime, qp, packet, sink, draft)
                    : work.is_inline() ? commit_frame(runtime, qp, packet, sink, draft, {work.inline_data(), length})
                                       : commit_granted(runtime, qp, packet, sink, draft, keys::Action::kLocalRead,
                                                        {keys::Key(sge.key), sge.address, 0, 0}, grant, 0, length);
  if (copy != Copy::kStarted) return false;
  if (kOperation.awaits_response()) qp.requester.awaiting_responses++;
  return true;
}

bool send_any_whole(Runtime& runtime, QueuePair& qp, FrameSink& sink, SendWork& work, uint64_t number) {
  using enum ipc::Op;
  switch (work.wqe.op) {
    case kSend: return send_whole<kSend>(runtime, qp, sink, work, number);
    case kSendImmediate: return send_whole<kSendImmediate>(runtime, qp, sink, work, number);
    case kWrite: return send_whole<kWrite>(runtime, qp, sink, work, number);
    case kWriteImmediate: return send_whole<kWriteImmediate>(runtime, qp, sink, work, number);
    case kRead: return send_whole<kRead>(runtime, qp, sink, work, number);
    case kCompareSwap: return send_whole<kCompareSwap>(runtime, qp, sink, work, number);
    case kFetchAdd: return send_whole<kFetchAdd>(runtime, qp, sink, work, number);
    default: return false;
  }
}

}  // namespace

[[gnu::flatten]] uint32_t send_whole_messages(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t most) {
  RequesterState& state = qp.requester;
  const uint64_t first = state.next, in_flight = first - state.unacknowledged;
  if (qp.service != wire::Service::kRc || qp.state() != IBV_QPS_RTS || state.barrier || state.cuts != 0 ||
      state.started != qp.sends.fetched() || first != state.assigned || in_flight >= state.window.packets() ||
      !runtime.short_cuts) {
    return 0;
  }
  const uint64_t end = first + std::min<uint64_t>({most, sink.room_for_small(), state.window.packets() - in_flight});
  const uint32_t most_bytes = sink.most_large * FrameSink::kLargeFrameBytes;
  uint64_t number = first;
  for (; number != end && sink.bytes < most_bytes; number++) {
    SendWork* work = qp.sends.peek();
    if (work == nullptr || (work->wqe.flags & IBV_SEND_FENCE) != 0 || !send_any_whole(runtime, qp, sink, *work, number))
      break;
    work->first = number;
    work->end = number + 1;
    qp.sends.accept();
  }
  state.sending = state.started = qp.sends.fetched();
  state.next = state.assigned = number;
  state.high = std::max(state.high, number);
  return number - first;
}

}  // namespace roced::transport
