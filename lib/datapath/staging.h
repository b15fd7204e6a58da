// Small messages from memory that the daemon has not mapped are copied as they are posted, which costs a memcpy where
// a worker would need a system call. The worker still checks their keys when it sends them.
#pragma once

#include "lib/objects/qp.h"

namespace roced::lib {

void stage_source(Qp& qp, DeviceLink& link, uint32_t index);

// Due just before the send queue's commit.
inline void stage_sources(Qp& qp) {
  DeviceLink& link = Context::of(&qp.qp_base).link;
  for (uint32_t index = qp.sends.posted(); index != qp.sends.staged(); index++) {
    const ipc::SendWqe& wqe = qp.sends.at(index);
    if (wqe.op <= ipc::Op::kWriteImmediate && wqe.count != 0 && (wqe.flags & IBV_SEND_INLINE) == 0 &&
        link.may_have_source(reinterpret_cast<const ipc::Sge*>(&wqe + 1)->key)) {
      stage_source(qp, link, index);
    }
  }
}

}  // namespace roced::lib
