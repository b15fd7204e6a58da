// Ordinary sockets by which a port that shares an interface deals with the kernel's own stack.
#pragma once

#include <vector>

#include "daemon/wire/packet.h"
#include "ipc/support/fd.h"

namespace roced::net {

// Holds UDP port 4791 on an interface and discards what comes, so that the kernel sends no "port unreachable" and no
// second RoCE stack starts there. Throws ipc::Error.
std::vector<ipc::Fd> claim_roce_port(uint32_t ifindex);

// While the result is open, the interface receives the group and the kernel reports it to switches. Throws ipc::Error.
ipc::Fd join_group(uint32_t ifindex, const wire::Gid& group);

// Makes the kernel look for a neighbour by sending it something that it will ignore: an echo reply, or without
// CAP_NET_RAW a datagram for the discard port.
void nudge_neighbour(uint32_t ifindex, const wire::Gid& neighbour);

}  // namespace roced::net
