// What the connection manager needs from around it. The daemon provides this, and so does the simulator.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <vector>

#include "daemon/cm/mad.h"

namespace roced::cm {

using Time = std::chrono::nanoseconds;
constexpr Time kNever = Time::max();

// Timeouts travel as exponents.
constexpr Time time_of(uint8_t exponent) { return Time(int64_t{4096} << exponent); }
// The exponent nearest to the sum of two times.
inline uint8_t sum_of_exponents(uint8_t a, uint8_t b) {
  return std::min(31, std::max(a, b) + (std::abs(a - b) <= 1 ? 1 : 0));
}

struct Device {
  uint64_t guid;  // in host order
  uint8_t mtu;    // ibv_mtu
  bool up;
  uint32_t ifindex;
  std::vector<wire::Gid> gids;  // by index; some are empty

  std::optional<uint8_t> index_of(const wire::Gid& gid) const {
    const auto found = std::ranges::find(gids, gid);
    if (found == gids.end() || gid.empty()) return std::nullopt;
    return found - gids.begin();
  }
};

// From a device's address to a peer's.
struct PeerPath {
  uint32_t device = 0;
  wire::Gid local{}, remote{};
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0, hop_limit = 64, service_level = 0;

  bool same_ends(const PeerPath& other) const {
    return device == other.device && local == other.local && remote == other.remote;
  }
};

// None of these may call back into the connection manager.
class Host {
 public:
  // By number. Devices never go away.
  virtual const std::vector<Device>& devices() const = 0;
  // Where traffic to an address would leave from.
  virtual std::optional<PeerPath> peer_path_to(const wire::Gid& destination) = 0;
  // 0 if frames can go this way now, EINPROGRESS if that is being found out, or why they cannot.
  virtual int reach(const PeerPath& peer_path) = 0;
  // Unreliable.
  virtual void send(const PeerPath& peer_path, const Mad& mad) = 0;
  // A channel has a new event. `first` says that it had none.
  virtual void wake(uint32_t channel, bool first) = 0;

 protected:
  ~Host() = default;
};

}  // namespace roced::cm
