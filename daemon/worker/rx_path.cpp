#include "daemon/worker/rx_path.h"

namespace roced::worker {

bool RxPath::take_from(net::LinkQueue& link) {
  Burst burst;
  const uint32_t count = link.receive(burst);
  if (count == 0) return false;
  if (!admit({burst.data(), count})) return true;
  const uint32_t own = hand_off_queues_.workers() == 1 ? count : sort({burst.data(), count});
  hand_off();
  consume({burst.data(), own});
  return true;
}

bool RxPath::poll(std::span<net::LinkQueue> links) {
  bool moved = hand_off();
  // A link that fills another worker's queue goes last next time, so that it cannot starve the rest.
  for (size_t i = 0, link = first_link_; i < links.size() && held_ == 0; i++) {
    moved |= take_from(links[link]);
    if (++link == links.size()) link = 0;
    if (held_ != 0) first_link_ = link;
  }
  if (hand_off_queues_.workers() != 1) moved |= poll_other_workers();
  return moved;
}

bool RxPath::drain(std::span<net::LinkQueue> links) {
  bool moved = hand_off();
  for (net::LinkQueue& link : links) moved |= held_ == 0 && link.may_hold_frames() && take_from(link);
  return poll_other_workers() || moved;
}

bool RxPath::poll_other_workers() {
  Burst burst;
  bool moved = false;
  for (uint32_t from = 0; from < hand_off_queues_.workers(); from++) {
    for (const HandOffQueues::Kind kind : {HandOffQueues::kSteered, HandOffQueues::kHandedOff}) {
      // The last worker can always take frames, so the one before it soon can too, and so on.
      if (from == worker_ || !can_pass_on()) break;
      const std::span frames(burst.data(), hand_off_queues_.queue(kind, from, worker_).pop(burst.data(), burst.size()));
      if (frames.empty()) continue;
      moved = true;
      for (const net::Frame& frame : frames) {
        __builtin_prefetch(frame.data);
        __builtin_prefetch(frame.buffer, 1);
      }
      kind == HandOffQueues::kSteered ? take_steered(frames) : consume(frames);
    }
  }
  return moved;
}

void RxPath::take_steered(std::span<net::Frame> frames) {
  while (!frames.empty()) {
    const auto other_link =
        std::ranges::find_if(frames, [&](const net::Frame& frame) { return frame.link != frames.front().link; });
    const std::span run(frames.begin(), other_link);
    frames = frames.subspan(run.size());
    if (admit(run)) consume(run);
  }
}

bool RxPath::admit(std::span<const net::Frame> frames) {
  if (cut_[frames.front().link]) [[unlikely]] {
    for (size_t frame = 0; frame < frames.size(); frame++) runtime_.drop(wire::Drop::kLinkDown);
    net::free_frames(frames);
    return false;
  }
  uint32_t bytes = 0;
#pragma GCC unroll 4
  for (const net::Frame& frame : frames) bytes += frame.length;
  runtime_.counters.received[transport::device_of(frames.front().link)].add(frames.size(), bytes);
  for (CaptureHook* hook : capture_hooks) {
    for (const net::Frame& frame : frames) hook->see(runtime_.now, frame.link, ipc::kCaptureIn, frame.bytes());
  }
  return true;
}

void RxPath::consume(std::span<net::Frame> frames) {
  receiver_.receive(frames);
  net::free_frames(worker_ + 1 == outgoing_.size() ? frames : frames.first(pass_on(frames)));
}

uint32_t RxPath::pass_on(std::span<net::Frame> frames) {
  uint32_t finished = 0;
  for (const net::Frame& frame : frames) {
    if (wire::peek_destination(frame.bytes()) == wire::kMulticastQpn) {
      outgoing_[worker_ + 1].push_back(frame);
      held_++;
    } else {
      frames[finished++] = frame;
    }
  }
  return finished;
}

uint32_t RxPath::sort(std::span<net::Frame> frames) {
  uint32_t own = 0;
  for (const net::Frame& frame : frames) {
    const uint32_t owner = net::owner_of(frame.bytes(), hand_off_queues_.owners).value_or(worker_);
    if (owner == worker_) {
      frames[own++] = frame;
    } else {
      outgoing_[owner].push_back(frame);
      held_++;
    }
  }
  return own;
}

bool RxPath::hand_off() {
  const uint32_t before = held_;
  for (uint32_t to = 0; held_ != 0 && to < outgoing_.size(); to++) {
    auto& frames = outgoing_[to];
    if (frames.empty()) continue;
    const size_t taken = sender_.steer(to, {frames.data(), frames.size()});
    frames.erase(frames.begin(), frames.begin() + static_cast<ptrdiff_t>(taken));
    held_ -= taken;
  }
  return held_ != before;
}

}  // namespace roced::worker
