#include "daemon/worker/receiver.h"

#include "daemon/transport/dispatch.h"

namespace roced::worker {

void Receiver::receive(std::span<const net::Frame> frames) {
  if (frames.empty()) return;
  runtime_.counters.frames_received += frames.size();
  runtime_.backlog = frames.size() == net::kBurst ? runtime_.backlog + net::kBurst : 0;
  runtime_.completions.begin();
  while (!frames.empty()) {
    Arrivals arrivals;
    frames = frames.subspan(check_headers(frames, arrivals));
    wire::icrc.many({arrivals.packets.data(), arrivals.count}, arrivals.icrcs.data());
    run_protocol(arrivals);
  }
  runtime_.copy_queues.publish();
  runtime_.completions.end(runtime_.now);
}

// Returns how many frames it took: no more than stay in the first-level cache until they are placed.
[[gnu::flatten, gnu::noinline]] size_t Receiver::check_headers(std::span<const net::Frame> frames, Arrivals& arrivals) {
  constexpr size_t kEnoughBytes = 4096;
  const std::span<ScheduledQp* const> slots = scheduler_.qps().slots();
  const net::Frame *frame = frames.data(), *const end = frame + std::min<size_t>(frames.size(), net::kBurst);
  wire::Covered* packet = arrivals.packets.data();
  Arrivals::Origin* origin = arrivals.origins.data();
  for (size_t bytes = 0; frame != end && bytes < kEnoughBytes; frame++) {
    wire::Covered covered{};
    if (const wire::Drop drop = wire::check_outer_headers(frame->bytes(), covered); drop != wire::Drop::kNone)
        [[unlikely]] {
      runtime_.drop(drop);
      continue;
    }
    ScheduledQp* qp = slots[ipc::qp_slot(wire::header_at<wire::Bth>(bth_in(covered)).congestion_and_qpn)];
    __builtin_prefetch(qp);
    bytes += frame->length;
    *packet++ = covered;
    *origin++ = {qp, frame->length, frame->link};
  }
  arrivals.count = packet - arrivals.packets.data();
  return frame - frames.data();
}

[[gnu::flatten, gnu::noinline]] void Receiver::run_protocol(const Arrivals& arrivals) {
  for (size_t i = 0, count = arrivals.count; i != count; i++) {
    const wire::Covered& packet = arrivals.packets[i];
    if (arrivals.icrcs[i] != wire::icrc_in(packet)) [[unlikely]] {
      runtime_.drop(wire::Drop::kBadIcrc, arrivals.origins[i].link);
    } else if (packet.ipv6) {  // each version gets code of its own, with constant offsets
      dispatch({packet.ip, packet.length, true}, arrivals.origins[i]);
    } else {
      dispatch({packet.ip, packet.length, false}, arrivals.origins[i]);
    }
  }
}

void Receiver::dispatch(const wire::Covered& covered, const Arrivals::Origin& origin) {
  const wire::Packet packet(covered);
  ScheduledQp* qp = origin.qp;
  if (!packet.is_whole() || qp == nullptr || !transport::matches_template(*qp, origin.link, packet)) [[unlikely]]
    return receive_unusual(packet, origin);
  qp->counters.received.add(1, origin.length);
  scheduler_.touch(*qp);
  transport::take_packet(runtime_, *qp, packet);
}

void Receiver::receive_unusual(wire::Packet packet, const Arrivals::Origin& origin) {
  if (const wire::Drop drop = wire::check_transport_headers(packet); drop != wire::Drop::kNone)
    return runtime_.drop(drop, origin.link);
  if (origin.qp != nullptr && origin.qp->number == packet.destination()) {
    origin.qp->counters.received.add(1, origin.length);
    return deliver(*origin.qp, packet, origin.link);
  }
  if (const wire::Drop drop = receive_unowned(packet, origin.link); drop != wire::Drop::kNone) runtime_.drop(drop);
}

wire::Drop Receiver::receive_unowned(const wire::Packet& packet, uint32_t link) {
  if (packet.destination() == wire::kManagementQpn && on_management_) return on_management_(link, packet);
  if (packet.destination() != wire::kMulticastQpn) return wire::Drop::kUnknownQp;
  wire::Drop drop = wire::Drop::kNoMember;
  scheduler_.qps().for_each_member(packet.destination_gid(), [&](ScheduledQp& member) {
    if (transport::device_of(member.link) != transport::device_of(link)) return;
    deliver(member, packet, link);
    drop = wire::Drop::kNone;
  });
  return drop;
}

void Receiver::deliver(ScheduledQp& qp, const wire::Packet& packet, uint32_t link) {
  if (transport::check_and_take_packet(runtime_, qp, link, packet)) scheduler_.touch(qp);
}

}  // namespace roced::worker
