#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>
#include <memory>

#include "daemon/net/queues/driver_queue.h"
#include "daemon/net/queues/receive_filter.h"
#include "daemon/net/queues/steering.h"
#include "daemon/net/queues/wake_flag.h"

namespace roced::net {

// Every frame that a port dropped before the transport saw it, or after the transport sent it.
struct PortCounters {
  uint64_t foreign = 0;        // not RoCEv2 for this device, nor ARP or ICMP that it answers
  uint64_t missed = 0;         // arrived when a receive ring was full
  uint64_t host_overflow = 0;  // ARP or ICMP that came faster than the control thread took it
  uint64_t unsent = 0;         // the link was down, stalled or too narrow
};

// What stands between one worker and a driver whose link leaves the process. It sifts what arrives, adds and removes
// VLAN tags, and lets the control thread replace the driver while the worker runs.
class PortQueue {
 public:
  static constexpr uint32_t kMailboxFrames = 64;
  static constexpr Duration kLongestStall = std::chrono::milliseconds(50);

  // `host_fd` is an eventfd that tells the control thread of ARP and ICMP frames, or -1 if the kernel answers those.
  // `senders` other threads may send through this queue.
  PortQueue(uint16_t vlan, int host_fd, uint32_t senders);

  // For the worker, as in DriverQueue. A link that takes nothing for 50 ms loses frames instead of holding them up, so
  // that QPs can time out.
  uint32_t receive(std::span<rte_mbuf*, kBurst> frames);
  uint32_t transmit(std::span<rte_mbuf*> frames);
  Duration prepare_to_sleep();
  int wake_fd() const { return epoll_.get(); }

  // For the one thread that has the number `sender`. Returns how many frames it took.
  uint32_t send_for(uint32_t sender, std::span<rte_mbuf*> frames);

  // For the control thread. With no driver, nothing arrives and all that is sent is lost.
  void set_driver(std::unique_ptr<DriverQueue> driver);
  void set_receive_filter(const ReceiveFilter& receive_filter);
  rte_mbuf* next_for_host();
  // These two need the worker to be held.
  bool holds_frames() const { return owned_driver_ && owned_driver_->holds_frames(); }
  void discard_arrivals();
  void add_to(PortCounters& counters) const;

 private:
  using Mailbox = boost::lockfree::spsc_queue<rte_mbuf*, boost::lockfree::capacity<kMailboxFrames>>;
  class Use;

  uint32_t sift(std::span<rte_mbuf*> frames);
  uint32_t offer(std::span<rte_mbuf*> frames);
  void forward();
  bool watch(DriverQueue& driver);
  void unwatch(DriverQueue& driver);
  void retire(std::shared_ptr<const void> replaced);

  // The worker reads these two only while `in_use_` is set, so what they pointed to can go once that is seen clear.
  std::atomic<DriverQueue*> driver_ = nullptr;
  std::atomic<const ReceiveFilter*> receive_filter_;
  std::atomic<bool> in_use_ = false;

  const uint16_t vlan_;
  const int host_fd_;
  StallTimer stall_{kLongestStall};
  std::array<rte_mbuf*, kBurst> forwarded_{};
  uint32_t forwarded_count_ = 0, frames_since_sleep_ = 0;
  SharedCounter foreign_, host_overflow_, unsent_;
  std::deque<Mailbox> from_senders_;
  Mailbox to_host_;
  WakeFlag wake_flag_;
  ipc::Fd bell_fd_ = ipc::make_eventfd(), epoll_;

  std::unique_ptr<DriverQueue> owned_driver_;
  std::unique_ptr<const ReceiveFilter> owned_receive_filter_ = std::make_unique<ReceiveFilter>();
  std::vector<std::shared_ptr<const void>> retired_;  // drivers and filters that the worker may still be using
  PortCounters of_past_drivers_;
};

}  // namespace roced::net
