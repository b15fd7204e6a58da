#include "daemon/control/cm_outbox.h"

namespace roced::control {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxReady = 65536, kMaxWaiting = 1024, kSentAtOnce = 32;
constexpr cm::Time kNextHopInterval = 2ms, kNextHopTimeout = 3s, kBusyWorkerInterval = 100us;

}  // namespace

int CmOutbox::find_path(const cm::PeerPath& peer_path, transport::Path& path) {
  const net::Device& device = network_.devices().at(peer_path.device);
  const auto* gid = std::ranges::find(device.gids, peer_path.local);
  if (gid == device.gids.end()) return EADDRNOTAVAIL;
  const auto index = static_cast<uint8_t>(gid - device.gids.begin());
  try {
    path = network_.find_path(device,
                              {std::bit_cast<ibv_gid>(peer_path.remote), peer_path.flow_label, index,
                               peer_path.hop_limit, peer_path.traffic_class},
                              peer_path.service_level);
    return 0;
  } catch (const ipc::Error& error) {
    return error.code();
  }
}

void CmOutbox::add(const cm::PeerPath& peer_path, const cm::Mad& mad, cm::Time now) {
  if (ready_.size() < kMaxReady) {
    ready_.push_back({peer_path, mad, now});
  } else {
    dropped_++;
  }
}

cm::Time CmOutbox::flush(cm::Time now) {
  if (ready_.empty() && waiting_.empty()) return cm::kNever;
  if (!management_.can_send()) return now + kBusyWorkerInterval;
  if (!waiting_.empty() && now >= next_retry_) {
    for (const PendingMad& pending : std::exchange(waiting_, {})) post(pending, now);
    next_retry_ = now + kNextHopInterval * int64_t(1 + waiting_.size() / 64);
  }
  for (size_t count = 0; count < kSentAtOnce && !ready_.empty(); count++) {
    post(ready_.front(), now);
    ready_.pop_front();
  }
  if (!ready_.empty()) return now;
  return waiting_.empty() ? cm::kNever : next_retry_;
}

void CmOutbox::post(const PendingMad& pending, cm::Time now) {
  transport::Path path{};
  const int error = find_path(pending.peer_path, path);
  if (error == 0) {
    management_.send(path, pending.mad);
  } else if (error == EINPROGRESS && now < pending.added + kNextHopTimeout && waiting_.size() < kMaxWaiting) {
    waiting_.push_back(pending);
  } else {
    dropped_++;
  }
}

}  // namespace roced::control
