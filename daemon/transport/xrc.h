// What XRC adds to RC. A send QP has only the requester's half, and names an SRQ in every request. A receive QP has
// only the responder's half, and borrows the PD, the receives and the CQ of whichever SRQ a request names.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// Takes a packet that has passed the connection's checks. Returns false if it must wait for a copy.
bool deliver_xrc(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

// Due before a request is executed: sets the QP's PD and SRQ. False if its domain has no such SRQ, or if the message
// began with another.
bool select_xrc_srq(const Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

// The SRQ with that id, or null if it has been destroyed, and its receives with it.
const XrcSrq* xrc_srq_by_id(const Runtime& runtime, uint32_t srq_id);

}  // namespace roced::transport
