#include "daemon/transport/requester/repairs.h"

#include "daemon/transport/operations.h"
#include "daemon/transport/requester/completer.h"
#include "daemon/transport/requester/requester.h"

namespace roced::transport {
namespace {

using namespace std::chrono_literals;

Time round_trip(const QueuePair& qp) { return qp.share.peer->window.longest_round_trip(); }

// A packet is taken for lost only when it is late by this much. On a long path the program's whole queue waits for
// the repair, and reordering does not grow with the distance.
Time reordering_allowance(const QueuePair& qp) { return std::min(round_trip(qp) / 4, 64us + round_trip(qp) / 32); }

// Like probes, tries back off to a sixteenth of the ACK timeout.
Time time_for_answer(const QueuePair& qp, uint32_t tries) {
  const Time least = round_trip(qp) * 5 / 4 + 20us;
  const Time longest = qp.attributes.timeout != 0 ? ack_timeout(qp) / 16 : 100ms;
  return std::max(least, std::min(least * (1 << std::min(tries, 16U)), longest));
}

Progress fill(Runtime& runtime, QueuePair& qp, FrameSink& sink, Holes& holes) {
  RequesterState& state = qp.requester;
  PeerWindow& window = qp.share.peer->window;
  const bool of_responses = &holes == &qp.scratch->recovery.missing_responses;
  Progress progress = Progress::kIdle;
  for (Holes::Hole& hole : holes.all()) {
    const uint64_t end = std::min(hole.end, state.next);
    hole.next = std::max(hole.next, state.unacknowledged);
    if (end <= state.unacknowledged) continue;
    // A long run of losses means a full queue, so it goes again in parts, each after the one before has had its time.
    const uint64_t part_end = std::min(end, std::max(hole.start, state.unacknowledged) + window.packets() / 2 + 1);
    while (hole.due <= runtime.now && hole.next < part_end) {
      if (!sink.has_room()) return std::max(progress, Progress::kBlocked);
      SendWork& work = work_of(qp, hole.next);
      if (work.status != IBV_WC_SUCCESS) return progress;
      // Only missing responses may be asked for in part: a missing request must go again as it was.
      const uint64_t limit = of_responses ? part_end : work.end;
      const uint64_t next = send_again(runtime, qp, work, sink, hole.next, limit);
      if (work.status != IBV_WC_SUCCESS) {
        go_back(runtime, qp);  // so that the work fails in its turn
        return Progress::kMade;
      }
      if (next == hole.next) return progress;
      runtime.count(&ProtocolCounts::repairs, qp.link, next - hole.next);
      if (hole.next == std::max(hole.start, state.unacknowledged)) qp.counters.recoveries++;
      window.on_lost(runtime.now, of_responses ? next - hole.next : 1);
      hole.next = next;
      progress = Progress::kMade;
    }
    if (hole.due <= runtime.now) {
      hole.due = runtime.now + time_for_answer(qp, hole.tries++);
      hole.next = hole.start;
    }
    qp.rate.paused_until = std::min(qp.rate.paused_until, hole.due);
  }
  return progress;
}

}  // namespace

void note_missing_requests(Runtime& runtime, QueuePair& qp, uint64_t base, const wire::SelectiveAck& ack) {
  RequesterState& state = qp.requester;
  Holes& holes = qp.scratch->recovery.missing_requests;
  if (!state.has_request_holes) holes.count = 0;
  // A QP that has gone back is sending those packets again anyway.
  holes.update(base, ack.gaps,
               runtime.now + (state.next < state.high ? time_for_answer(qp, 0) : reordering_allowance(qp)));
  state.has_request_holes = holes.count != 0;
  state.held_by_peer = std::min(ack.held, kLargestWindow);
  uint64_t end = base + state.held_by_peer;
  for (const wire::Gap& gap : ack.gaps) end += gap.end - gap.start;
  time_round_trip(runtime, qp, end);
}

[[gnu::noinline]] bool hold_response(Runtime& runtime, QueuePair& qp, uint64_t number, const wire::Packet* packet) {
  RequesterState& state = qp.requester;
  // What comes just after going back was sent before it.
  if (!state.peer_is_selective || state.recovering ||
      state.awaiting_responses != state.started - qp.sends().completed())
    return false;
  HeldPackets& held = runtime.held_packets;
  if (state.held_responses == HeldPackets::Id::kNone) {
    state.held_responses = held.open(&qp.events, wire::Psn(state.unacknowledged));
    if (state.held_responses == HeldPackets::Id::kNone) return false;
    qp.scratch->recovery.missing_responses.count = 0;
    qp.scratch->recovery.held_since_reading = state.reading;
  }
  // One that finds no room is as if it were lost.
  if (packet != nullptr && !held.hold(state.held_responses, *packet)) runtime.drop(wire::Drop::kOutOfSequence, qp.link);
  qp.pending |= kEverything;
  held.expect_until(state.held_responses, wire::Psn(number + 1));
  time_round_trip(runtime, qp, number + 1);
  return true;
}

void forget_repairs(Runtime& runtime, QueuePair& qp) {
  RequesterState& state = qp.requester;
  runtime.held_packets.close(state.held_responses);
  if (qp.is_copying(Stream::kResults)) qp.stream(Stream::kResults).placed = 0;
  state.has_request_holes = false;
  state.held_by_peer = 0;
}

Progress send_repairs(Runtime& runtime, QueuePair& qp, FrameSink& sink) {
  RequesterState& state = qp.requester;
  Progress progress = Progress::kIdle;
  if (state.held_responses != HeldPackets::Id::kNone) {
    Holes& holes = qp.scratch->recovery.missing_responses;
    holes.update(state.unacknowledged, runtime.held_packets.describe(state.held_responses).gaps,
                 runtime.now + reordering_allowance(qp));
    progress = fill(runtime, qp, sink, holes);
  }
  return state.has_request_holes ? std::max(progress, fill(runtime, qp, sink, qp.scratch->recovery.missing_requests))
                                 : progress;
}

}  // namespace roced::transport
