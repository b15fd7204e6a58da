// Requests that a fault rule has marked.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

inline bool is_marked(const SendWork& work) { return (work.wqe.flags & ipc::kMarkBits) != 0; }

// For marked work that is next to start. Returns false if it must wait. Otherwise it has what the mark gives it.
[[gnu::noinline]] inline bool obey_mark(const QueuePair& qp, SendWork& work) {
  const auto mark = static_cast<ipc::Mark>(work.wqe.flags & ipc::kMarkBits);
  if (mark == ipc::Mark::kHeld) {
    if (static_cast<int32_t>(qp.sends().header().released.load(std::memory_order_relaxed) - qp.requester.started) <= 0)
      return false;
  } else if (ipc::status_of(mark) == IBV_WC_REM_ACCESS_ERR && qp.is_reliable() && work.length != 0 &&
             info(work.wqe.op).completion != IBV_WC_SEND && info(work.wqe.op).flow != Flow::kKeyOnly) {
    work.wqe.key = 0;  // which no region has, so that the peer really refuses it, and fails too
  } else {
    work.status = ipc::status_of(mark);
    return true;
  }
  work.wqe.flags &= ~ipc::kMarkBits;
  return true;
}

}  // namespace roced::transport
