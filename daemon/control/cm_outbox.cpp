#include "daemon/control/cm_outbox.h"

namespace roced::control {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxReadyLetters = 65536, kMaxWaitingLetters = 1024, kLettersAtOnce = 32;
constexpr cm::Time kNextHopInterval = 2ms, kNextHopPatience = 3s;

}  // namespace

int CmOutbox::find_path(const cm::Way& way, transport::Path& path) {
  const net::Device& device = nic_.network.devices().at(way.device);
  const auto* gid = std::ranges::find(device.gids, way.local);
  if (gid == device.gids.end()) return EADDRNOTAVAIL;
  const auto index = static_cast<uint8_t>(gid - device.gids.begin());
  try {
    path = nic_.network.find_path(
        device, {std::bit_cast<ibv_gid>(way.remote), way.flow_label, index, way.hop_limit, way.traffic_class});
    return 0;
  } catch (const ipc::Error& error) {
    return error.code();
  }
}

void CmOutbox::add(const cm::Way& way, const cm::Mad& mad, cm::Time now) {
  if (ready_.size() < kMaxReadyLetters) {
    ready_.push_back({way, mad, now});
  } else {
    dropped_++;
  }
}

cm::Time CmOutbox::flush(cm::Time now) {
  if (!waiting_.empty() && now >= next_retry_) {
    for (const Letter& letter : std::exchange(waiting_, {})) post(letter, now);
    next_retry_ = now + kNextHopInterval * int64_t(1 + waiting_.size() / 64);
  }
  for (size_t count = 0; count < kLettersAtOnce && !ready_.empty(); count++) {
    post(ready_.front(), now);
    ready_.pop_front();
  }
  if (!ready_.empty()) return now;
  return waiting_.empty() ? cm::kNever : next_retry_;
}

void CmOutbox::post(const Letter& letter, cm::Time now) {
  transport::Path path{};
  const int error = find_path(letter.way, path);
  if (error == 0) {
    nic_.management.send(path, letter.mad);
  } else if (error == EINPROGRESS && now < letter.added + kNextHopPatience && waiting_.size() < kMaxWaitingLetters) {
    waiting_.push_back(letter);
  } else {
    dropped_++;
  }
}

}  // namespace roced::control
