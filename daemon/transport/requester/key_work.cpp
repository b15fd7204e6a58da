#include "daemon/transport/requester/key_work.h"

#include "daemon/transport/key_access.h"
#include "daemon/transport/operations.h"
#include "ipc/access.h"

namespace roced::transport {
namespace {

using keys::Action;
using keys::Key;

// `asked` is the key and the mapping that the request named.
keys::Outcome record(Runtime& runtime, const QueuePair& qp, Action action, const keys::Access& asked,
                     const keys::Outcome& outcome) {
  if (outcome.source) {
    const Action use = action == Action::kFastRegister ? Action::kFastRegisterSource : Action::kBindSource;
    record_refusal(runtime, qp, use, outcome.refusal, *outcome.source);
  } else if (outcome.refusal != keys::Refusal::kNone) {
    record_refusal(runtime, qp, action, outcome.refusal, asked);
  } else if (!outcome.retry) {
    runtime.key_events.done({.time = runtime.now,
                             .key = asked.key,
                             .action = action,
                             .qpn = value(qp.number),
                             .rights = asked.rights,
                             .address = ipc::base_address(asked.rights, asked.address),
                             .length = asked.length});
  }
  return outcome;
}

keys::Outcome run_bind(Runtime& runtime, const QueuePair& qp, const ipc::SendWqe& wqe) {
  const keys::Bind request{wqe.target,  Key(wqe.key),    Key(wqe.bind.region_key),
                           wqe.address, wqe.bind.length, wqe.bind.access};
  return record(runtime, qp, request.length == 0 ? Action::kUnbind : Action::kBind,
                {Key(wqe.target, request.new_key.tag()), request.address, request.length, request.access},
                keys::bind(runtime.keys, qp.actor, request));
}

keys::Outcome run_fast_register(Runtime& runtime, const QueuePair& qp, const ipc::SendWqe& wqe) {
  // One more than any region can hold is enough for a longer list to be refused.
  std::array<ipc::Sge, ipc::kMaxFastSegments + 1> room;
  const std::span segments(room.data(), std::min<size_t>(wqe.fast.segments, room.size()));
  qp.sends().copy_segments(qp.shape, wqe.fast.first_segment, segments);
  uint64_t length = 0;
  for (const ipc::Sge& segment : segments) length += segment.length;

  const keys::FastRegister request{wqe.target, Key(wqe.key), wqe.address, wqe.fast.access, segments};
  return record(runtime, qp, Action::kFastRegister,
                {Key(wqe.target, request.new_key.tag()), request.iova, length, request.access},
                keys::fast_register(runtime.keys, qp.actor, runtime.worker, request));
}

bool names_key(SendWork& work, uint32_t index) {
  if (info(work.wqe.op).flow == Flow::kKeyOnly) return false;  // it has run
  if (Key(work.wqe.key).index() == index) return true;         // the peer may be on this daemon
  return !work.is_inline() && std::ranges::any_of(work.buffers(), [&](const LocalBuffer& buffer) {
    return Key(buffer.sge.key).index() == index;
  });
}

}  // namespace

bool waits_for_earlier_work(const QueuePair& qp, const ipc::SendWqe& wqe) {
  constexpr uint32_t kMostSearched = 256;  // so that a deep queue cannot hold up the worker
  const uint32_t oldest = qp.sends().completed(), end = qp.requester.started;
  if (!qp.is_reliable()) return end != oldest;  // so that SQE finds nothing to take back
  if (wqe.op != ipc::Op::kInvalidate) return false;
  if (end - oldest > ((wqe.flags & IBV_SEND_FENCE) != 0 ? 0 : kMostSearched)) return true;
  for (uint32_t index = end; index != oldest;) {
    if (names_key(qp.sends().at(--index), Key(wqe.key).index())) return true;
  }
  return false;
}

keys::Outcome run_key_work(Runtime& runtime, const QueuePair& qp, const ipc::SendWqe& wqe) {
  if (wqe.op == ipc::Op::kInvalidate) return run_invalidate(runtime, qp, Action::kLocalInvalidate, Key(wqe.key));
  return wqe.op == ipc::Op::kBind ? run_bind(runtime, qp, wqe) : run_fast_register(runtime, qp, wqe);
}

keys::Outcome run_invalidate(Runtime& runtime, const QueuePair& qp, Action action, Key key) {
  const keys::Origin origin = action == Action::kSendInvalidate ? keys::Origin::kRemote : keys::Origin::kLocal;
  keys::Outcome outcome = keys::invalidate(runtime.keys, qp.actor, key, origin);
  // No other QP could use a window of this one's, but the engine may still have jobs of this one's.
  if (outcome.refusal == keys::Refusal::kNone && outcome.ticket == keys::Ticket::kNone &&
      qp.has_pending_copies(Stream::kResponder)) {
    outcome.ticket = runtime.keys.quiescence().begin();
  }
  return record(runtime, qp, action, {key, 0, 0, 0}, outcome);
}

bool withdraw_flushed_keys(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  if (state.flushing == Flushing::kNotYet) {
    state.flushing = Flushing::kFree;
    // The newest first, since a window may lie in a fast region.
    for (uint32_t index = state.started; static_cast<int32_t>(index - qp.sends().completed()) > 0;) {
      const SendWork& work = qp.sends().at(--index);
      const bool maps = work.wqe.op == ipc::Op::kBind || work.wqe.op == ipc::Op::kFastRegister;
      if (!maps || work.status != IBV_WC_SUCCESS) continue;
      // Even if it is dead already, a later request may have killed it only just now.
      state.flushing = Flushing::kAwaitsRevocation;
      if (keys::withdraw(runtime.keys, work.wqe.target, work.made))
        record(runtime, qp, Action::kLocalInvalidate, {Key(work.wqe.target, Key(work.wqe.key).tag()), 0, 0, 0}, {});
    }
    if (state.flushing == Flushing::kAwaitsRevocation)
      qp.scratch->recovery.withdrawal = runtime.keys.quiescence().begin();
  }
  if (state.flushing == Flushing::kAwaitsRevocation && runtime.passed(qp.scratch->recovery.withdrawal, qp.engine))
    state.flushing = Flushing::kFree;
  return state.flushing == Flushing::kFree;
}

}  // namespace roced::transport
