// How a datagram reaches the worker that owns its QP.
//
// A receiver's kernel may join datagrams that have one source port (GRO), and then chooses one socket for them all. A
// choice by the first one's QP would send another QP's frames by two ways, and out of order. So the sender chooses the
// source port by the destination QP, and the receiver chooses the socket by the source port.
#pragma once

#include <cstdint>

#include "ipc/rings.h"

namespace roced::net {

// A sender has a port with each remainder by this, and sends from the one whose remainder is that of the QP's number.
// A QP that has left a dead path uses another, and the receiver then hands its frames on to their owner.
constexpr uint32_t kSourcePorts = ipc::kQpClasses;

}  // namespace roced::net
