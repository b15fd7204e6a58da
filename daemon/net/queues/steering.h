// Getting a frame to the worker that owns its QP.
#pragma once

#include <chrono>

#include "daemon/net/queues/frame.h"
#include "daemon/wire/parse.h"
#include "ipc/rings.h"
#include "ipc/support/mapping.h"

namespace roced::net {

// The worker of each QP. That follows from its number, unless the QP is older than the daemon's number of workers, or
// the numbers for its worker ran out.
class QpOwners {
 public:
  explicit QpOwners(uint32_t workers) : workers_(workers) {}

  uint32_t workers() const { return workers_; }
  uint32_t operator()(wire::Qpn qpn) const {
    const uint8_t other = entry(qpn).load(std::memory_order_relaxed);
    return other != 0 ? other - 1 : ipc::qp_owner(value(qpn), workers_);
  }
  // For the control thread, before any peer can know the number.
  void set(wire::Qpn qpn, uint32_t worker) {
    if ((*this)(qpn) != worker) entry(qpn).store(worker + 1, std::memory_order_relaxed);
  }

 private:
  std::atomic<uint8_t>& entry(wire::Qpn qpn) const {
    return reinterpret_cast<std::atomic<uint8_t>*>(others_.data())[ipc::qp_slot(value(qpn))];
  }

  uint32_t workers_;
  ipc::Mapping others_ = ipc::Mapping::anonymous(ipc::kQpSlots);
};

// Which worker must handle an untagged frame, or nothing if any may. Multicast starts at the first.
// kernel/packet_socket.cpp and udp/udp_queues.cpp have this rule in BPF, where they go by the number alone.
template <class Owners>
std::optional<uint32_t> owner_of(std::span<const uint8_t> frame, const Owners& owners) {
  const std::optional<wire::Qpn> destination = wire::peek_destination(frame);
  if (!destination || destination == wire::kManagementQpn) return std::nullopt;
  return destination == wire::kMulticastQpn ? 0 : owners(*destination);
}

// How one worker's frames reach the others, on a link that stays inside the daemon.
class OtherWorkers {
 public:
  virtual ~OtherWorkers() = default;
  virtual const QpOwners& owners() const = 0;
  // Takes as many of the first frames as it can, and returns how many.
  virtual uint32_t steer(uint32_t worker, std::span<const Frame> frames) = 0;
};

// Says when to stop holding frames for a queue that takes none, since they hold up the frames behind them.
class StallTimer {
 public:
  explicit StallTimer(std::chrono::nanoseconds limit) : limit_(limit) {}

  void note_progress() { *this = StallTimer(limit_); }
  // Call each time that the queue is found full. A long gap between calls is the caller's own delay, and counts little.
  bool has_run_out(std::chrono::nanoseconds now) {
    constexpr std::chrono::nanoseconds kLongestGap = std::chrono::milliseconds(10);
    if (last_try_) waited_ += std::min(now - *last_try_, kLongestGap);
    last_try_ = now;
    return waited_ >= limit_;
  }

 private:
  std::chrono::nanoseconds limit_, waited_{};
  std::optional<std::chrono::nanoseconds> last_try_;
};

inline std::chrono::nanoseconds monotonic_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace roced::net
