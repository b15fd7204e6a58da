// Getting a frame to the worker that owns its QP.
#pragma once

#include <chrono>

#include "daemon/net/queues/frame.h"
#include "daemon/wire/parse.h"
#include "ipc/rings.h"

namespace roced::net {

// Which of `workers` must handle an untagged frame, or nothing if any may. Multicast starts at the first.
// kernel/packet_socket.cpp and udp/udp_queues.cpp have this rule in BPF.
inline std::optional<uint32_t> owner_of(std::span<const uint8_t> frame, uint32_t workers) {
  const std::optional<wire::Qpn> destination = wire::peek_destination(frame);
  if (!destination || destination == wire::kManagementQpn) return std::nullopt;
  return destination == wire::kMulticastQpn ? 0 : ipc::qp_owner(value(*destination), workers);
}

// How one worker's frames reach the others, on a link that stays inside the daemon.
class OtherWorkers {
 public:
  virtual ~OtherWorkers() = default;
  virtual uint32_t workers() const = 0;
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
