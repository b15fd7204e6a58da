#pragma once

#include <vector>

#include "daemon/wire/packet.h"

namespace roced::net {

// The addresses of this host's interfaces that are up, except loopback and link-local ones. None if the kernel will
// not say.
std::vector<wire::Gid> host_addresses();

}  // namespace roced::net
