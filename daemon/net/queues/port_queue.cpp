#include "daemon/net/queues/port_queue.h"

#include <sys/epoll.h>

#include <thread>

#include "daemon/net/queues/buffers.h"
#include "daemon/wire/encode.h"

namespace roced::net {
namespace {

constexpr std::chrono::milliseconds kUnwatchedNap(1), kLongestUse(100);
constexpr uint32_t kBusyFrames = 256;
constexpr size_t kTagBytes = 4, kTagOffset = offsetof(wire::Ethernet, type);

bool has_tag(std::span<const uint8_t> frame) {
  return frame.size() >= sizeof(wire::Ethernet) + kTagBytes &&
         wire::header_at<wire::Ethernet>(frame.data()).type == kEtherTypeVlan;
}

// Returns the tag, or 0.
uint16_t remove_tag(rte_mbuf* buffer) {
  if ((buffer->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) return buffer->vlan_tci;
  const std::span<uint8_t> frame = bytes_in(buffer);
  if (!has_tag(frame)) return 0;
  const uint16_t tag = wire::header_at<wire::Be16>(&frame[kTagOffset + 2]);
  std::memmove(&frame[kTagBytes], frame.data(), kTagOffset);
  rte_pktmbuf_adj(buffer, kTagBytes);
  return tag;
}

// Without a service level, the priority is the top three bits of the traffic class, as switches map them by default.
void add_tag(rte_mbuf* buffer, uint16_t vlan) {
  const std::span<uint8_t> frame = bytes_in(buffer);
  if (has_tag(frame)) return;  // it was offered before
  const uint16_t type = wire::header_at<wire::Ethernet>(frame.data()).type;
  const uint8_t* ip = &frame[sizeof(wire::Ethernet)];
  const int of_class = type == wire::kEtherTypeIpv4 ? ip[1] >> 5 : type == wire::kEtherTypeIpv6 ? ip[0] >> 1 & 7 : 0;
  const int of_level = wire::take_vlan_priority(frame.data()), priority = of_level != 0 ? of_level : of_class;
  auto* start = reinterpret_cast<uint8_t*>(rte_pktmbuf_prepend(buffer, kTagBytes));
  std::memmove(start, frame.data(), kTagOffset);
  wire::header_at<wire::Be32>(start + kTagOffset) = uint32_t{kEtherTypeVlan} << 16 | priority << 13 | vlan;
}

bool watch_for_input(const ipc::Fd& epoll, int fd) {
  epoll_event event{EPOLLIN, {}};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

}  // namespace

class PortQueue::Use {
 public:
  explicit Use(PortQueue& queue) : in_use_(queue.in_use_) { in_use_.store(true); }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() { in_use_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& in_use_;
};

PortQueue::PortQueue(uint16_t vlan, int host_fd, uint32_t senders)
    : vlan_(vlan), host_fd_(host_fd), from_senders_(senders), epoll_(ipc::make_epoll()) {
  receive_filter_ = owned_receive_filter_.get();
  if (!watch_for_input(epoll_, bell_fd_.get())) ipc::throw_errno("epoll_ctl");
}

uint32_t PortQueue::receive(std::span<rte_mbuf*, kBurst> frames) {
  const Use use(*this);
  if (!from_senders_.empty()) forward();
  DriverQueue* driver = driver_.load();
  const uint32_t count = driver != nullptr ? driver->receive(frames) : 0;
  if (count == 0) return 0;
  // Watching a socket costs the kernel time for every frame, which a busy worker can do without.
  if (driver->watched && (frames_since_sleep_ += count) > kBusyFrames) unwatch(*driver);
  return sift(frames.first(count));
}

bool PortQueue::watch(DriverQueue& driver) {
  driver.watched = std::ranges::all_of(driver.wake_fds, [&](int fd) { return watch_for_input(epoll_, fd); });
  return driver.watched;
}

void PortQueue::unwatch(DriverQueue& driver) {
  for (const int fd : driver.wake_fds) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  driver.watched = false;
}

uint32_t PortQueue::sift(std::span<rte_mbuf*> frames) {
  const ReceiveFilter& receive_filter = *receive_filter_.load();
  uint32_t kept = 0;
  bool for_host = false;
  for (rte_mbuf* frame : frames) {
    const uint16_t tag = remove_tag(frame);
    // No frame of ours is long enough to be a chain.
    const ReceiveFilter::Verdict verdict =
        frame->nb_segs == 1 ? receive_filter.judge(bytes_in(frame), tag) : ReceiveFilter::Verdict::kForeign;
    const bool wanted = verdict == ReceiveFilter::Verdict::kForHost && host_fd_ >= 0;
    if (verdict == ReceiveFilter::Verdict::kRoce) {
      frames[kept++] = frame;
    } else if (wanted && to_host_.push(frame)) {
      for_host = true;
    } else {
      (wanted ? host_overflow_ : foreign_).add();
      rte_pktmbuf_free(frame);
    }
  }
  if (for_host) eventfd_write(host_fd_, 1);
  return kept;
}

uint32_t PortQueue::transmit(std::span<rte_mbuf*> frames) {
  const Use use(*this);
  return offer(frames);
}

uint32_t PortQueue::offer(std::span<rte_mbuf*> frames) {
  if (frames.empty()) return 0;
  if (DriverQueue* driver = driver_.load()) {
    if (vlan_ != 0) std::ranges::for_each(frames, [&](rte_mbuf* frame) { add_tag(frame, vlan_); });
    if (const uint32_t sent = driver->transmit(frames); sent != 0) {
      stall_.note_progress();
      return sent;
    }
    if (!stall_.has_run_out(monotonic_time())) return 0;
  }
  rte_pktmbuf_free_bulk(frames.data(), frames.size());
  unsent_.add(frames.size());
  return frames.size();
}

// Sends what other threads have left.
void PortQueue::forward() {
  for (Mailbox& mailbox : from_senders_) {
    if (forwarded_count_ != kBurst)
      forwarded_count_ += mailbox.pop(&forwarded_[forwarded_count_], kBurst - forwarded_count_);
    if (forwarded_count_ == 0) continue;
    const uint32_t sent = offer({forwarded_.data(), forwarded_count_});
    std::shift_left(forwarded_.begin(), forwarded_.begin() + forwarded_count_, sent);
    forwarded_count_ -= sent;
  }
}

Duration PortQueue::prepare_to_sleep() {
  if (!from_senders_.empty()) {
    wake_flag_.arm(bell_fd_);
    const auto has_mail = [](const Mailbox& mailbox) { return mailbox.read_available() != 0; };
    if (forwarded_count_ != 0 || std::ranges::any_of(from_senders_, has_mail)) return {};
  }
  const Use use(*this);
  DriverQueue* driver = driver_.load();
  frames_since_sleep_ = 0;
  if (driver == nullptr) return kForever;
  return driver->watched || watch(*driver) ? driver->prepare_to_sleep() : kUnwatchedNap;
}

uint32_t PortQueue::send_for(uint32_t sender, std::span<rte_mbuf*> frames) {
  const uint32_t taken = from_senders_[sender].push(frames.data(), frames.size());
  wake_flag_.ring(bell_fd_);
  return taken;
}

// A worker leaves within microseconds, unless it is stalled. Then what it uses is kept until a later call, and no later
// call waits.
void PortQueue::retire(std::shared_ptr<const void> replaced) {
  const Duration deadline = monotonic_time() + (retired_.empty() ? kLongestUse : Duration{});
  retired_.push_back(std::move(replaced));
  while (in_use_.load()) {
    if (monotonic_time() >= deadline) return;
    std::this_thread::yield();
  }
  retired_.clear();
}

void PortQueue::set_driver(std::unique_ptr<DriverQueue> driver) {
  if (driver && !watch(*driver)) ipc::throw_errno("epoll_ctl");  // the worker may be asleep
  driver_.store(driver.get());
  const std::shared_ptr<DriverQueue> old = std::exchange(owned_driver_, std::move(driver));
  retire(old);
  // A worker that fell asleep on the old driver's terms must ask the new one for its own.
  if (!from_senders_.empty()) wake_flag_.ring(bell_fd_);
  if (!old) return;
  unwatch(*old);
  of_past_drivers_.missed += old->missed();
  of_past_drivers_.unsent += old->send_errors();
}

void PortQueue::set_receive_filter(const ReceiveFilter& receive_filter) {
  auto copy = std::make_unique<const ReceiveFilter>(receive_filter);
  receive_filter_.store(copy.get());
  retire(std::exchange(owned_receive_filter_, std::move(copy)));
}

void PortQueue::discard_arrivals() {
  constexpr int kMostBursts = 4096;  // more than any ring holds
  std::array<rte_mbuf*, kBurst> frames{};
  for (int burst = 0; owned_driver_ && burst < kMostBursts; burst++) {
    const uint32_t count = owned_driver_->receive(frames);
    if (count == 0) return;
    rte_pktmbuf_free_bulk(frames.data(), count);
  }
}

rte_mbuf* PortQueue::next_for_host() {
  rte_mbuf* frame = nullptr;
  to_host_.pop(frame);
  return frame;
}

void PortQueue::add_to(PortCounters& counters) const {
  counters.foreign += foreign_.read();
  counters.host_overflow += host_overflow_.read();
  counters.missed += of_past_drivers_.missed + (owned_driver_ ? owned_driver_->missed() : 0);
  counters.unsent += unsent_.read() + of_past_drivers_.unsent + (owned_driver_ ? owned_driver_->send_errors() : 0);
}

}  // namespace roced::net
