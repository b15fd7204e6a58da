// QP state transitions.
#pragma once

#include <string>

#include "daemon/transport/path.h"
#include "daemon/transport/queue_pair.h"
#include "ipc/messages.h"

namespace roced::transport {

struct ModifyResult {
  int error = 0;
  std::string reason = {};  // names the attributes that are missing or wrong
};

// Checks everything before changing anything. `path` must be given if the request has IBV_QP_AV.
// The QP needs a turn afterwards.
ModifyResult modify(Runtime& runtime, QueuePair& qp, const ipc::ModifyQp& request, const std::optional<Path>& path,
                    ibv_mtu port_mtu = IBV_MTU_4096);

// Whether a path joins the addresses of the QP's connection, by another way than the QP's.
bool is_new_route(const QueuePair& qp, const Path& path);
// Sends a connected QP's frames another way. The QP needs a turn afterwards.
void set_path(QueuePair& qp, const Path& path);

ibv_qp_attr query(const QueuePair& qp);

}  // namespace roced::transport
