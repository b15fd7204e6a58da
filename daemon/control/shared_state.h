#pragma once

#include "daemon/control/daemon_quotas.h"
#include "daemon/control/device_tree.h"
#include "daemon/control/devices.h"
#include "daemon/control/event_socket.h"
#include "daemon/control/management.h"
#include "daemon/control/qp_placement.h"
#include "daemon/control/rules/rule_book.h"
#include "daemon/control/shared_keys.h"
#include "daemon/control/shared_settings.h"
#include "daemon/control/users.h"
#include "daemon/control/xrc_domains.h"

namespace roced::control {

// Owns the parts that all clients share, and starts and stops them in order. For the control thread.
// Only code that connects the parts, or reports on all of them, takes the whole. Other code takes the parts it uses.
struct SharedState {
  explicit SharedState(const SharedSettings& config);

  // For a take-over: before the clients' outlines, and before their progress.
  void carry_outline(state::Image& image);
  void carry_progress(state::Image& image);

  const Protection protection;
  const worker::Idle idle;
  const std::optional<transport::CongestionSettings> congestion;
  net::Network network;
  Devices devices{network};
  DeviceTree device_tree;
  SharedKeys keys;
  Management management;
  QpPlacement qp_placement;
  DaemonQuotas quotas{protection};
  Users users{protection, quotas};
  XrcDomains xrc;
  const ipc::Fd ended_engines = ipc::make_epoll();  // see ClientCopies
  EventBacklogs event_backlogs;
  Strands strands;
  uint64_t instance = worker::clock_now().count();
  RuleBook rules{workers, protection.limits};
  WorkerPool workers;  // last, so that they stop first
};

}  // namespace roced::control
