// Faults that an operator injects. Failures throw ipc::Error.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::control {

ipc::Done inject(const Daemon& daemon, const ipc::SetFaults& request);
ipc::Done inject(const Daemon& daemon, const ipc::SetLink& request);
ipc::Done inject(const Daemon& daemon, const ipc::FailQp& request);

}  // namespace roced::control
