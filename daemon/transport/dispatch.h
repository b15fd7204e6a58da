// The two ways into the protocol: a packet arrives for a QP, or the QP gets a turn.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/responder/responder.h"

namespace roced::transport {

// Whether the packet is like one that the QP has already checked, and has nothing for congestion control.
inline bool matches_template(const QueuePair& qp, uint32_t link, const wire::Packet& packet) {
  return wire::BthTemplate(packet, link) == qp.bth_template && !packet.met_congestion() &&
         (qp.outer_headers.is_return_path(packet) || qp.service == wire::Service::kUd);
}
// For such a packet.
void take_packet(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);
// For any other that is whole. Returns false if it was not for this connection.
bool check_and_take_packet(Runtime& runtime, QueuePair& qp, uint32_t link, const wire::Packet& packet);
// Due after a burst for each QP that took a packet. It brings the windows and timers up to date, and sends one ACK.
void settle(Runtime& runtime, QueuePair& qp, FrameSink& sink);

// Does the QP's pending work, sending at most about `quota` packets.
Progress take_turn(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota);
// Gives back what a QP has of its worker's: its share of a peer's window, and the packets that it holds.
void release_shared(Runtime& runtime, QueuePair& qp);

// The part of a QP's scratch memory whose contents no longer matter. It is empty while anything is under way.
std::span<uint8_t> spare_scratch(const QueuePair& qp);

}  // namespace roced::transport
