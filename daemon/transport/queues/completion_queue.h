#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "daemon/state/image.h"
#include "daemon/transport/event_sink.h"
#include "daemon/transport/queues/moderation.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::transport {

// The workers' side of a CQ. Only one worker writes to each lane, so QPs on different workers can share the CQ.
class CompletionQueue {
 public:
  // `channel` may be null. The memory and the sinks must outlive this.
  CompletionQueue(ipc::CqHeader& header, uint8_t* memory, ipc::CqShape shape, uint32_t handle, EventSink& async_events,
                  EventSink* channel)
      : header_(header), handle_(handle), async_events_(async_events), channel_(channel) {
    for (uint32_t number = 0; number < shape.lanes; number++) lanes_.push_back({shape.lane(memory, number)});
  }

  // The client sees the completion only after `publish`. False if the CQ has overflowed, now or before.
  bool write(uint32_t number, const ipc::Completion& completion, bool solicited) {
    ROCED_ASSERT(number < lanes_.size());
    Lane& lane = lanes_[number];
    if (lane.produced - lane.consumed >= lane.depth) [[unlikely]]
      check_overflow(number, Time(completion.time));
    if (overflowed_.load(std::memory_order_relaxed)) return false;
    const uint32_t index = lane.produced++;
    const bool first = lane.unpublished++ == 0;
    lane.solicited += solicited || completion.status != IBV_WC_SUCCESS ? 1 : 0;
    ipc::Cqe& entry = lane.ring.at(index);
    ipc::prefetch_for_write(&lane.ring.at(index + kPrefetchDistance));
    entry.completion = completion;
    entry.followers = 0;
    if (first) {
      std::atomic_ref(entry.held).store(true, std::memory_order_release);
    } else {
      ipc::publish(entry, index);
    }
    return true;
  }
  bool has_unpublished(uint32_t number) const { return lanes_[number].unpublished != 0; }
  void publish(uint32_t number, Time now) {
    Lane& lane = lanes_[number];
    if (lane.unpublished == 0) return;
    const uint32_t first = lane.produced - lane.unpublished;
    ipc::Cqe& entry = lane.ring.at(first);
    entry.followers = lane.unpublished - 1;
    entry.held = false;
    ipc::publish(entry, first);
    if (channel_ != nullptr) notify(lane, now);
    lane.unpublished = lane.solicited = 0;
  }

  // On the lane's worker. Null ends it, which is due before the moderation is destroyed. An event held back is sent
  // now.
  void moderate(uint32_t number, Moderation* moderation) {
    if (Moderation* old = std::exchange(lanes_[number].moderation, moderation)) old->release();
  }
  // If the CQ is armed.
  void send_event() {
    if (header_.armed.exchange(0) != 0) channel_->raise({0, handle_});
  }

  // For any thread: nothing more is written, as if it had overflowed.
  void silence() { overflowed_ = true; }

  // Takes the lane, with what has not been polled, to a zeroed ring. Returns how many entries that was, or
  // nothing if they are more than `room`.
  std::optional<uint32_t> move_lane(uint32_t number, const ipc::LaneView& ring, uint32_t room) {
    Lane& lane = lanes_[number];
    const uint32_t consumed = lane.ring.header->consumed.load(std::memory_order_acquire);
    if (lane.produced - consumed > std::min(room, ring.depth)) return std::nullopt;
    ipc::copy_entries(lane.ring, ring, consumed, lane.produced, sizeof(ipc::Cqe));
    ring.header->consumed = lane.consumed = consumed;
    lane.ring = ring;
    lane.depth = 0;
    return lane.produced - consumed;
  }
  // Undoes move_lane, whatever the client has done to the rings meanwhile.
  void move_back(uint32_t number, const ipc::LaneView& ring) {
    if (!move_lane(number, ring, ring.depth)) lanes_[number].ring = ring;
    lanes_[number].depth = 0;
  }

  // All must have been published.
  void carry(state::Image& image) {
    for (Lane& lane : lanes_) image.carry(lane.produced);
    overflowed_ = image.pass(overflowed());
  }

  uint32_t handle() const { return handle_; }
  bool overflowed() const { return overflowed_.load(std::memory_order_relaxed); }
  // For reports, on the lane's worker: how many of its entries the client has yet to poll.
  uint32_t unpolled(uint32_t number) const {
    const Lane& lane = lanes_[number];
    return std::min(lane.produced - lane.ring.header->consumed.load(std::memory_order_relaxed), lane.ring.depth);
  }

 private:
  static constexpr uint32_t kPrefetchDistance = 8;

  struct alignas(ipc::kIsolated) Lane {
    ipc::LaneView ring;
    uint32_t produced = 0;
    uint32_t consumed = 0, depth = 0;         // as last read
    uint32_t unpublished = 0, solicited = 0;  // the second counts among the first
    Moderation* moderation = nullptr;
  };

  [[gnu::noinline]] void check_overflow(uint32_t number, Time now) {
    Lane& lane = lanes_[number];
    lane.consumed = lane.ring.header->consumed.load(std::memory_order_acquire);
    const uint32_t exact = header_.exact_depth.load(std::memory_order_relaxed);
    lane.depth = exact != 0 ? std::min(exact, lane.ring.depth) : lane.ring.depth;
    if (lane.produced - lane.consumed < lane.depth || overflowed_.exchange(true)) return;
    header_.overflowed = 1;
    publish(number, now);
    async_events_.raise({IBV_EVENT_CQ_ERR, handle_});
  }

  [[gnu::noinline]] void notify(const Lane& lane, Time now) {
    ipc::full_fence();  // pairs with the client's, between arming and its next poll
    const uint32_t armed = header_.armed.load(std::memory_order_relaxed);
    const uint32_t wanted = (armed & ipc::kArmAny) != 0         ? lane.unpublished
                            : (armed & ipc::kArmSolicited) != 0 ? lane.solicited
                                                                : 0;
    if (wanted != 0) lane.moderation != nullptr ? lane.moderation->add(now, wanted) : send_event();
  }

  std::vector<Lane> lanes_;
  ipc::CqHeader& header_;
  uint32_t handle_;
  EventSink& async_events_;
  EventSink* channel_;
  std::atomic<bool> overflowed_ = false;
};

}  // namespace roced::transport
