#include "daemon/net/queues/link_queue.h"

#include <rte_ethdev.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/queues/port_queue.h"
#include "daemon/net/queues/steering.h"
#include "ipc/support/assert.h"

namespace roced::net {

LinkQueue::LinkQueue(uint32_t link, uint32_t far_end, uint16_t port, uint16_t queue, rte_mempool* pool)
    : link_(link), far_end_(far_end), port_(port), queue_(queue), pool_(pool) {}

LinkQueue::LinkQueue(uint32_t link, PortQueue& outside, rte_mempool* pool)
    : link_(link), outside_(&outside), pool_(pool) {
  sink_.most_bytes = transport::FrameSink::kCapacity * wire::kMaxFrame;  // each batch costs a system call or a doorbell
}

bool LinkQueue::may_hold_frames() const { return outside_ == nullptr || outside_->holds_frames(); }

int LinkQueue::wake_fd() const { return outside_ != nullptr ? outside_->wake_fd() : -1; }

Duration LinkQueue::longest_sleep() const { return outside_ != nullptr ? outside_->prepare_to_sleep() : kForever; }

uint32_t LinkQueue::receive(std::span<Frame, kBurst> frames) {
  std::array<rte_mbuf*, kBurst> buffers;
  const uint32_t count =
      outside_ != nullptr ? outside_->receive(buffers) : rte_eth_rx_burst(port_, queue_, buffers.data(), kBurst);
  const uint16_t link = link_;
  const bool plain = outside_ == nullptr;
#pragma GCC unroll 4
  for (uint32_t i = 0; i < count; i++)
    frames[i] = {buffers[i], rte_pktmbuf_mtod(buffers[i], const uint8_t*), buffers[i]->data_len, link, plain};
  return count;
}

uint32_t LinkQueue::send() {
  const uint32_t retried = refused_count_ != 0 ? transmit(refused_.data(), refused_count_) : 0;
  if (refused_count_ != 0) return retried;

  ROCED_ASSERT(sink_.sealed == sink_.filled && sink_.filled <= sink_.supplied);  // no frame leaves without its ICRC
  const uint32_t count = sink_.clear();
#pragma GCC unroll 4
  for (uint32_t i = 0; i < count; i++) buffers_[i]->pkt_len = buffers_[i]->data_len = sink_.length(i);
  const uint32_t sent = transmit(buffers_.data(), count);
  resupply(sink_.supplied == 0 ? buffers_.size() : count);
  return retried + sent;
}

uint32_t LinkQueue::transmit(rte_mbuf** frames, uint32_t count) {
  if (others_ != nullptr) return steer({frames, count});
  const uint32_t sent =
      outside_ != nullptr ? outside_->transmit({frames, count}) : rte_eth_tx_burst(port_, queue_, frames, count);
  refused_count_ = count - sent;
  for (uint32_t i = 0; i < refused_count_; i++) refused_[i] = frames[sent + i];
  return sent;
}

// Frames for one worker keep their order. `frames` may be `refused_` itself.
uint32_t LinkQueue::steer(std::span<rte_mbuf* const> frames) {
  decltype(refused_) all, batch;
  std::array<uint8_t, transport::FrameSink::kCapacity> owners;
  const QpOwners& by_number = others_->owners();
  uint32_t wanted = 0;  // a bit for each worker
  for (size_t i = 0; i < frames.size(); i++) {
    all[i] = frames[i];
    owners[i] = owner_of(bytes_in(frames[i]), by_number).value_or(queue_);
    wanted |= 1U << owners[i];
  }
  for (refused_count_ = 0; wanted != 0; wanted &= wanted - 1) {
    const uint32_t worker = std::countr_zero(wanted);
    uint32_t count = 0;
    for (size_t i = 0; i < frames.size(); i++) {
      if (owners[i] == worker) batch[count++] = all[i];
    }
    for (uint32_t i = send_to(worker, {batch.data(), count}); i < count; i++) refused_[refused_count_++] = batch[i];
  }
  return frames.size() - refused_count_;
}

uint32_t LinkQueue::send_to(uint32_t worker, std::span<rte_mbuf*> frames) {
  if (worker == queue_) return rte_eth_tx_burst(port_, queue_, frames.data(), frames.size());
  std::array<Frame, transport::FrameSink::kCapacity> arriving;
  for (size_t i = 0; i < frames.size(); i++)
    arriving[i] = {frames[i], bytes_in(frames[i]).data(), frames[i]->data_len, static_cast<uint16_t>(far_end_), true};
  return others_->steer(worker, {arriving.data(), frames.size()});
}

// Replaces the first `used` buffers. If the pool is dry the sink stays empty until a later `send`.
void LinkQueue::resupply(uint32_t used) {
  if (used == 0) return;
  // Inside the process nothing reads a buffer's offload fields, so they need no reset.
  if ((outside_ != nullptr ? rte_pktmbuf_alloc_bulk(pool_, buffers_.data(), used)
                           : rte_mempool_get_bulk(pool_, reinterpret_cast<void**>(buffers_.data()), used)) != 0) {
    rte_pktmbuf_free_bulk(buffers_.data() + used, buffers_.size() - used);
    sink_.supplied = 0;
    return;
  }
  // The payload of a packet from the middle of a message then starts a cache line.
  constexpr uint16_t kHeaders = sizeof(wire::Ethernet) + sizeof(wire::Ipv4) + sizeof(wire::Udp) + sizeof(wire::Bth);
#pragma GCC unroll 4
  for (uint32_t i = 0; i < used; i++) {
    buffers_[i]->data_off = RTE_PKTMBUF_HEADROOM - kHeaders;
    sink_.set_buffer(i, rte_pktmbuf_mtod(buffers_[i], uint8_t*));
  }
  sink_.supplied = buffers_.size();
}

}  // namespace roced::net
