#include "daemon/worker/rx_path.h"

#include "daemon/wire/parse.h"

namespace roced::worker {

bool RxPath::poll(std::span<net::LinkQueue> links) {
  Burst burst;
  bool moved = hand_off();
  // A link that fills another worker's queue goes last next time, so that it cannot starve the rest.
  for (size_t i = 0, link = first_link_; i < links.size() && held_ == 0; i++) {
    const uint32_t count = links[link].receive(burst);
    if (++link == links.size()) link = 0;
    if (count == 0) continue;
    moved = true;
    if (cut_[burst[0].link]) [[unlikely]] {
      for (uint32_t frame = 0; frame < count; frame++) context_.drop(wire::Drop::kLinkDown);
      net::free_frames({burst.data(), count});
      continue;
    }
    account_for({burst.data(), count});
    const uint32_t own = hand_off_queues_.workers() == 1 ? count : sort({burst.data(), count});
    hand_off();
    if (held_ != 0) first_link_ = link;
    consume({burst.data(), own});
  }
  for (uint32_t from = 0; from < hand_off_queues_.workers(); from++) {
    // The last worker can always take frames, so the one before it soon can too, and so on.
    if (from == worker_ || !can_pass_on()) continue;
    const size_t count = hand_off_queues_.queue(from, worker_).pop(burst.data(), burst.size());
    if (count == 0) continue;
    moved = true;
    for (size_t i = 0; i < count; i++) __builtin_prefetch(burst[i].buffer, 1);
    consume({burst.data(), count});
  }
  return moved;
}

void RxPath::account_for(std::span<const net::Frame> frames) {
  uint32_t bytes = 0;
  for (const net::Frame& frame : frames) bytes += frame.length;
  context_.counters.received[transport::device_of(frames.front().link)].add(frames.size(), bytes);
  if (capture_hook_ == nullptr) return;
  for (const net::Frame& frame : frames) capture_hook_->see(context_.now, frame.link, CaptureHook::kIn, frame.bytes());
}

void RxPath::consume(std::span<net::Frame> frames) {
  scheduler_.receive(frames);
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
    const std::optional<wire::Qpn> destination = wire::peek_destination(frame.bytes());
    const uint32_t owner = destination ? hand_off_queues_.owner_of(*destination) : worker_;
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
    const size_t taken = hand_off_queues_.queue(worker_, to).push(frames.data(), frames.size());
    frames.erase(frames.begin(), frames.begin() + static_cast<ptrdiff_t>(taken));
    held_ -= taken;
    hand_off_queues_.wakeup(to).wake();
  }
  handed_off_ += before - held_;
  return held_ != before;
}

}  // namespace roced::worker
