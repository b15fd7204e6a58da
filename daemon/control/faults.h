// Faults that an operator injects. Failures throw ipc::Error.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::control {

// Gives the workers a device's faults and its rules on frames. With `afresh`, the frames that they hold are lost.
void impair_device(SharedState& shared, uint32_t device, bool afresh);

ipc::Done inject(const Daemon& daemon, const ipc::SetFaults& request);
ipc::Done inject(const Daemon& daemon, const ipc::SetLink& request);
ipc::Done inject(const Daemon& daemon, const ipc::FailQp& request);

}  // namespace roced::control
