#pragma once

#include "daemon/control/objects/client.h"
#include "ipc/report_messages.h"

namespace roced::observe {

// The daemon as one client may see it: all of it for root and the daemon's user, and for others their own part.
struct View {
  const control::Daemon& daemon;
  const control::Client& asker;

  bool shows(const control::Client& client) const { return asker.is_privileged() || client.peer.uid == asker.peer.uid; }
  // Whether the client is shown and is of the selected process.
  bool selects(const control::Client& client, const ipc::Selection& selection) const;
  // The same, and it has the selected device open.
  bool selects_context(const control::Client& client, const ipc::Selection& selection) const;
};

// What a client holds. Counting it takes no time, and no worker's.
struct ResourceUsage {
  uint64_t pds = 0, keys = 0, cqs = 0, srqs = 0, qps = 0, queue_bytes = 0;
};
ResourceUsage resource_usage_of(const control::Client& client);

}  // namespace roced::observe
