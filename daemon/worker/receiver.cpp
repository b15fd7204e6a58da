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
  const size_t most = std::min<size_t>(frames.size(), net::kBurst);
  size_t taken = 0, count = 0;
  for (size_t bytes = 0; taken < most && bytes < kEnoughBytes; taken++) {
    const net::Frame& frame = frames[taken];
    const wire::Drop drop = wire::check_outer_headers(frame.bytes(), arrivals.packets[count]);
    if (drop != wire::Drop::kNone) [[unlikely]] {
      runtime_.drop(drop);
      continue;
    }
    bytes += frame.length;
    arrivals.frames[count++] = &frame;
  }
  arrivals.count = count;
  return taken;
}

[[gnu::flatten, gnu::noinline]] void Receiver::run_protocol(const Arrivals& arrivals) {
  for (size_t i = 0; i < arrivals.count; i++) {
    const wire::Covered& covered = arrivals.packets[i];
    const wire::Drop drop =
        arrivals.icrcs[i] == wire::icrc_in(covered) ? wire::decode(covered, packet_) : wire::Drop::kBadIcrc;
    if (drop != wire::Drop::kNone) [[unlikely]] {
      runtime_.drop(drop, arrivals.frames[i]->link);
      continue;
    }
    const net::Frame& frame = *arrivals.frames[i];
    ScheduledQp* qp = scheduler_.qps().in_slot_of(value(packet_.destination));
    if (qp == nullptr || qp->number != packet_.destination) [[unlikely]] {
      receive_unowned(frame.link);
      continue;
    }
    qp->counters.received.add(1, frame.length);
    deliver(*qp, frame.link);
  }
}

void Receiver::deliver(ScheduledQp& qp, uint32_t link) {
  if (transport::deliver(runtime_, qp, link, packet_)) scheduler_.touch(qp);
}

void Receiver::receive_unowned(uint32_t link) {
  if (packet_.destination == wire::kMulticastQpn) {
    bool wanted = false;
    scheduler_.qps().for_each_member(packet_.destination_gid(), [&](ScheduledQp& member) {
      if (transport::device_of(member.link) != transport::device_of(link)) return;
      deliver(member, link);
      wanted = true;
    });
    if (!wanted) runtime_.drop(wire::Drop::kNoMember);
    return;
  }
  const bool management = packet_.destination == wire::kManagementQpn && on_management_;
  const wire::Drop drop = management ? on_management_(link, packet_) : wire::Drop::kUnknownQp;
  if (drop != wire::Drop::kNone) runtime_.drop(drop);
}

}  // namespace roced::worker
