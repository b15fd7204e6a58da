#include "daemon/transport/responder/saved_requests.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/responder/replier.h"
#include "ipc/access.h"

namespace roced::transport {
namespace {

using keys::Action;
using wire::Operation;

// The request that a new one would displace must have been answered.
bool has_slot(QueuePair& qp) {
  ResponderState& state = qp.responder;
  const uint32_t slots = qp.attributes.max_dest_rd_atomic;
  return state.saved_count - state.replying < slots || (slots != 0 && qp.saved_at(state.saved_count - slots).answered);
}

Verdict accept_read(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, SavedRequest& saved,
                    keys::Grant& grant) {
  const keys::Access access{keys::Key(packet.rkey()), packet.address(), packet.dma_length(), IBV_ACCESS_REMOTE_READ};
  if (access.length > qp.mtu()) {
    if (access.length > ipc::kMaxMessage) return failed(Fault::kMalformedAccess);
    saved.packets = qp.packets_for(access.length);
  }
  saved.key = access.key;
  saved.address = access.address;
  saved.length = access.length;
  saved.pd = qp.actor.pd;
  saved.place = qp.responder.saved_count << 24;
  if (access.length == 0) return kExecuted;  // C9-88
  grant = runtime.keys.check(qp.actor, access);
  saved.generation = grant.generation;
  if (grant) [[likely]]
    return kExecuted;
  record_refusal(runtime, qp, Action::kRemoteRead, grant.refusal, saved.read());
  return failed(Fault::kAccess);
}

Verdict execute_atomic(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, SavedRequest& saved) {
  const bool store = without_service(packet.opcode()) == wire::Opcode::kAtomicWrite;
  if (packet.address() % sizeof(uint64_t) != 0 || (store && packet.dma_length() != sizeof(uint64_t))) {
    return failed(Fault::kMalformedAccess);
  }
  using ipc::CopyJob;
  const CopyJob::Kind kind = store                                                         ? CopyJob::kSwap
                             : without_service(packet.opcode()) == wire::Opcode::kFetchAdd ? CopyJob::kFetchAdd
                                                                                           : CopyJob::kCompareSwap;
  ipc::AtomicOperands operands{};
  if (store) {
    std::memcpy(&operands.swap_or_add, packet.payload().data(), sizeof operands.swap_or_add);
  } else {
    operands = {packet.swap_or_add(), packet.compare()};
  }
  const Action action = store ? Action::kRemoteWrite : Action::kRemoteAtomic;
  keys::Access access{keys::Key(packet.rkey()), packet.address(), sizeof(uint64_t),
                      store ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC};
  const keys::Grant grant = check_access(runtime, qp, action, access);
  if (!grant) return failed(Fault::kAccess);
  const memory::Backing& backing = *grant.backing;
  uint8_t* host = qp.is_copying(Stream::kResponder) ? nullptr : at_hand(grant, 0, sizeof(uint64_t)).host;
  if (host != nullptr && reinterpret_cast<uintptr_t>(host) % sizeof(uint64_t) == 0) [[likely]] {
    saved.original = ipc::apply_atomic(kind, host, operands);
    if (backing.is_intact()) [[likely]]
      return kExecuted;
    record_refusal(runtime, qp, action, keys::Refusal::kMemoryGone, keys::Access(access));
    return failed(Fault::kAccess);
  }
  // A zero-based or fast region can put an aligned address anywhere in memory.
  if (backing.offset_in_word(grant.offset) != 0 ||
      backing.part_at(grant.offset, sizeof(uint64_t)).bytes != sizeof(uint64_t))
    return failed(Fault::kMalformedAccess);
  return verdict_on(run_atomic(runtime, qp, {Stream::kResponder, packet.psn().value()},
                               {backing, grant.offset, action, access.key, access.address}, kind,
                               ipc::AtomicOperands(operands), saved),
                    Fault::kAccess);
}

// The response follows all earlier copies, so making them globally visible takes only a fence.
Verdict execute_flush(Runtime& runtime, QueuePair& qp, const wire::Packet& packet) {
  const uint32_t placement = packet.flush() & wire::kFlushPlacementBits, scope = packet.flush() & wire::kFlushScopeBits;
  if (placement == 0 || placement > (wire::kFlushGlobal | wire::kFlushPersistent) || scope > wire::kFlushWholeRegion) {
    return failed(Fault::kInvalidRequest);
  }
  keys::Access access{keys::Key(packet.rkey()), packet.address(), packet.dma_length(),
                      placement * ipc::kAccessFlushGlobal};
  if (scope == wire::kFlushWholeRegion) {
    const std::optional<keys::Snapshot> entry = runtime.keys.snapshot(access.key.index());
    access.address = entry ? entry->span.base : 0;
    access.length = 0;
  }
  ipc::full_fence();
  return check_access(runtime, qp, Action::kRemoteFlush, access) ? kExecuted : failed(Fault::kAccess);
}

}  // namespace

Verdict execute_saved(Runtime& runtime, QueuePair& qp, const wire::Packet& packet, Operation operation) {
  ResponderState& state = qp.responder;
  if (!has_slot(qp)) return failed(Fault::kMalformedAccess);
  // Built in place, in a slot that no saved request can still be in.
  SavedRequest& saved = qp.saved_at(state.saved_count);
  saved.operation = operation;
  saved.psn = state.expected;
  saved.msn = state.msn + 1;
  saved.packets = 1;
  saved.sent = saved.restart = saved.length = 0;
  saved.answered = saved.running = false;
  keys::Grant grant{keys::Refusal::kOutOfRange};  // with no bytes, there is none
  const Verdict verdict = operation == Operation::kRead    ? accept_read(runtime, qp, packet, saved, grant)
                          : operation == Operation::kFlush ? execute_flush(runtime, qp, packet)
                                                           : execute_atomic(runtime, qp, packet, saved);
  if (verdict.kind != Verdict::kExecuted) return verdict;
  state.owed.reset();  // its response acknowledges everything before it
  const bool is_next = state.replying == state.saved_count++;
  if (is_next && answer_at_once(runtime, qp, saved, operation, grant)) [[likely]]
    return kExecuted;
  if (state.saved_count - state.replying > ipc::kMaxReadsAndAtomics) state.replying++;
  state.expected = state.expected + (saved.packets - 1);
  qp.pending |= kReplies;
  return kExecuted;
}

}  // namespace roced::transport
