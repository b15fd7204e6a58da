// The answers to operator requests, as JSON. docs/commands.md describes the fields.
#pragma once

#include "daemon/control/client.h"

namespace roced::control {

std::string report_status(Nic& nic, const Clients& clients);
// One page of live keys, in index order.
std::string report_keys(Nic& nic, const Clients& clients, uint32_t first_index);
std::string report_key(Nic& nic, const Clients& clients, keys::Key key);

}  // namespace roced::control
