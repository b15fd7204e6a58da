#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <vector>

#include "ipc/rings.h"

namespace roced::transport {

// Carries events to a client. Any worker may call it, and it must not block.
class EventSink {
 public:
  virtual ~EventSink() = default;
  virtual void raise(ipc::Event event) = 0;
};

// The workers' side of a CQ. Each worker writes only its own lane, so QPs on different workers can share the CQ.
class CompletionQueue {
 public:
  // `channel` may be null. The memory and the sinks must outlive this.
  CompletionQueue(uint8_t* memory, ipc::CqShape shape, uint32_t handle, EventSink& async_events, EventSink* channel)
      : header_(ipc::CqShape::header(memory)), handle_(handle), async_events_(async_events), channel_(channel) {
    for (uint32_t worker = 0; worker < shape.lanes; worker++) lanes_.push_back({shape.lane(memory, worker)});
  }

  // False if the CQ has overflowed, now or before.
  bool push(uint32_t worker, const ipc::Completion& completion, bool solicited) {
    Lane& lane = lanes_[worker];
    if (lane.produced - lane.consumed >= lane.ring.depth) {
      lane.consumed = lane.ring.header->consumed.load(std::memory_order_acquire);
      if (lane.produced - lane.consumed >= lane.ring.depth && !overflowed_.exchange(true)) {
        async_events_.raise({IBV_EVENT_CQ_ERR, handle_});
      }
    }
    if (overflowed_.load(std::memory_order_relaxed)) return false;
    ipc::Cqe& entry = lane.ring.at(lane.produced);
    entry.completion = completion;
    ipc::publish(entry, lane.produced++);
    if (channel_ != nullptr) notify(solicited || completion.status != IBV_WC_SUCCESS);
    return true;
  }

 private:
  struct alignas(ipc::kIsolated) Lane {
    ipc::LaneView ring;
    uint32_t produced = 0;
    uint32_t consumed = 0;  // as last read
  };

  void notify(bool solicited) {
    ipc::full_fence();  // pairs with the client's, between arming and its next poll
    const uint32_t wanted = solicited ? ipc::kArmAny | ipc::kArmSolicited : ipc::kArmAny;
    if ((header_.armed.load(std::memory_order_relaxed) & wanted) != 0 && header_.armed.exchange(0) != 0) {
      channel_->raise({0, handle_});
    }
  }

  std::vector<Lane> lanes_;
  ipc::CqHeader& header_;
  uint32_t handle_;
  EventSink& async_events_;
  EventSink* channel_;
  std::atomic<bool> overflowed_ = false;
};

}  // namespace roced::transport
