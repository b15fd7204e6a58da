#include "daemon/transport/responder/cnps.h"

namespace roced::transport {

[[gnu::noinline]] void note_congestion(Runtime& runtime, QueuePair& qp) {
  if (qp.congestion == nullptr || runtime.now < qp.rate.next_cnp) return;
  qp.responder.cnp_owed = true;
  qp.pending |= kReplies;
  qp.rate.next_cnp = runtime.now + qp.congestion->cnp_interval;
}

// A NIC can send far faster than a worker receives, and only a CNP slows it; a Roced peer's window does that by itself.
// The effect of CNPs shows only once the frames that wait in the ring have gone, and more meanwhile would cut far too
// deep. So they go in short runs, each one longer than the last for as long as the backlog lasts.
[[gnu::noinline]] void note_overrun(Runtime& runtime, QueuePair& qp) {
  constexpr uint32_t kFramesInRing = 1024, kLongestRun = 16;
  if (qp.responder.peer_is_selective || qp.requester.peer_is_selective || qp.congestion == nullptr) return;
  Recovery::Overrun& overrun = qp.scratch->recovery.overrun;
  const uint64_t frame = runtime.counters.frames_received;
  if (frame < overrun.quiet_until_frame || runtime.now < qp.rate.next_cnp) return;
  note_congestion(runtime, qp);
  if (overrun.sent == 0)
    overrun.run = runtime.backlog > kFramesInRing ? std::clamp(overrun.run + 1, 2U, kLongestRun) : 2;
  if (++overrun.sent == overrun.run) overrun = {frame + kFramesInRing, 0, overrun.run};
}

}  // namespace roced::transport
