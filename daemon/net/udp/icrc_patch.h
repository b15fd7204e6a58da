// The ICRC covers two fields that belong to the kernel when frames go through a UDP socket: the IPv4 ID and the UDP
// source port. A CRC is linear, so what a change to them does to the ICRC follows from the change and the frame's
// length alone. A frame that was damaged therefore stays damaged.
#pragma once

#include <cstdint>
#include <span>

namespace roced::net {

// Gives a sealed frame the source port, and if it is IPv4 the ID, that the kernel will send it with.
void restamp(std::span<uint8_t> frame, uint16_t source_port, uint16_t id);

// For an IPv4 frame whose ID is not known and has been written as 0. `computed` is the ICRC of the frame as it stands.
// Writes the one ID for which the ICRC that the frame carries is right. False, with nothing changed, if there is none.
bool restore_id(std::span<uint8_t> frame, uint32_t computed);

}  // namespace roced::net
