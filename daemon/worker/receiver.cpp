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
  const QpTable& qps = scheduler_.qps();
  const net::Frame *frame = frames.data(), *const end = frame + std::min<size_t>(frames.size(), net::kBurst);
  size_t count = 0;
  for (size_t bytes = 0; frame != end && bytes < kEnoughBytes; frame++) {
    wire::Covered packet{};
    if (const wire::Drop drop = wire::check_outer_headers(frame->bytes(), packet); drop != wire::Drop::kNone)
        [[unlikely]] {
      runtime_.drop(drop);
      continue;
    }
    ScheduledQp* qp = qps.in_slot_of(wire::header_at<wire::Bth>(bth_in(packet)).congestion_and_qpn);
    __builtin_prefetch(qp);
    bytes += frame->length;
    arrivals.packets[count] = packet;
    arrivals.qps[count] = qp;
    arrivals.frames[count++] = frame;
  }
  arrivals.count = count;
  return frame - frames.data();
}

[[gnu::flatten, gnu::noinline]] void Receiver::run_protocol(const Arrivals& arrivals) {
  transport::Runtime& runtime = runtime_;
  for (size_t i = 0, count = arrivals.count; i != count; i++) {
    const net::Frame& frame = *arrivals.frames[i];
    if (arrivals.icrcs[i] != wire::icrc_in(arrivals.packets[i])) [[unlikely]] {
      runtime.drop(wire::Drop::kBadIcrc, frame.link);
      continue;
    }
    const wire::Packet packet(arrivals.packets[i]);
    ScheduledQp* qp = arrivals.qps[i];
    if (qp == nullptr || !packet.is_whole() || !transport::matches_template(*qp, frame.link, packet)) [[unlikely]] {
      receive_unusual(packet, frame);
      continue;
    }
    qp->counters.received.add(1, frame.length);
    transport::take_packet(runtime, *qp, packet);
    scheduler_.touch(*qp);
  }
}

void Receiver::receive_unusual(wire::Packet packet, const net::Frame& frame) {
  if (const wire::Drop drop = wire::check_transport_headers(packet); drop != wire::Drop::kNone)
    return runtime_.drop(drop, frame.link);
  const wire::Qpn number = packet.destination();
  if (ScheduledQp* qp = scheduler_.qps().in_slot_of(value(number)); qp != nullptr && qp->number == number) {
    qp->counters.received.add(1, frame.length);
    return deliver(*qp, packet, frame.link);
  }
  if (const wire::Drop drop = receive_unowned(packet, frame.link); drop != wire::Drop::kNone) runtime_.drop(drop);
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
