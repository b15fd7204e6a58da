#pragma once

#include <cstdint>

namespace roced::net {

// Has a started device put each frame in the receive queue of the worker that owns its QP, as net::owner_of does.
// Returns false, and leaves no rule, if DPDK or the driver cannot.
bool steer_by_qp_number(uint16_t port, uint32_t workers);

}  // namespace roced::net
