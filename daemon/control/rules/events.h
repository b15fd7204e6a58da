// Asynchronous events that rules raise. Each comes with what it announces: a QP that is fatal is in ERR.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::control {

// Raises the rule's event for the devices, processes and QPs that it names. Returns whether there was any. It visits
// other strands, so its job may change no client's objects afterwards.
bool raise_event(const Daemon& daemon, const ipc::Rule& rule);

}  // namespace roced::control
