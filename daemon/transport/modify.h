// QP state transitions.
#pragma once

#include "daemon/transport/queue_pair.h"
#include "ipc/messages.h"

namespace roced::transport {

// The way to a peer, found by whoever knows the devices. The source port is filled in here.
struct Path {
  uint32_t link;
  wire::Route route;
};

struct ModifyResult {
  int error = 0;
  const char* reason = "";
};

// Checks everything before changing anything. `path` must be given if the request has IBV_QP_AV.
// The QP needs a turn afterwards.
ModifyResult modify(Context& context, QueuePair& qp, const ipc::ModifyQp& request, const std::optional<Path>& path);

ibv_qp_attr query(const QueuePair& qp);

}  // namespace roced::transport
