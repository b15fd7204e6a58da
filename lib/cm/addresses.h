#pragma once

#include "ipc/cm_messages.h"

namespace roced::rdmacm {

// Throws ipc::Error unless it is an IP address.
ipc::CmAddress address_from(const sockaddr* address);
// For UD: the address handle that leads along a route to `destination`.
ibv_ah_attr ah_attributes(const ipc::CmRoute& route, const ipc::CmIp& destination);

}  // namespace roced::rdmacm
