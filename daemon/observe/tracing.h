// The daemon's part of a trace. Without one, the functions that add to it do nothing.
#pragma once

#include "daemon/control/objects/client.h"
#include "ipc/cm_messages.h"

namespace roced::observe {

// Throws ipc::Error.
ipc::Done start_trace(const control::Daemon& daemon, const ipc::StartTrace& request, ipc::Fd file);

void trace_modified_qp(const control::Daemon& daemon, const control::Client& client, const ipc::ModifyQp& request);
void trace_cm_event(const control::Daemon& daemon, const control::Client& client, const ipc::CmEvent& event);

}  // namespace roced::observe
