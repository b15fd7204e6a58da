#include "daemon/worker/hand_off_queues.h"

namespace roced::worker {

uint32_t HandOffSender::steer(uint32_t worker, std::span<const net::Frame> frames) {
  const size_t taken = queues_.queue(kind_, runtime_.worker, worker).push(frames.data(), frames.size());
  if (taken != 0) {
    queues_.wakeup(worker).wake();
    stalls_[worker].note_progress();
    passed_ += taken;
    return taken;
  }
  if (!stalls_[worker].has_run_out(runtime_.now)) return 0;
  for (const net::Frame& frame : frames) {
    runtime_.drop(wire::Drop::kWorkerStalled);
    net::free_frames({&frame, 1});
  }
  return frames.size();
}

}  // namespace roced::worker
