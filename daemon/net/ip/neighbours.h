#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "daemon/wire/packet.h"

namespace roced::net {

// The Ethernet addresses of one port's next hops. It reads no clock: time is counted in ticks.
class Neighbours {
 public:
  static constexpr uint32_t kTicksPerSecond = 4;
  static constexpr uint32_t kLookupTicks = 3 * kTicksPerSecond + 2, kSweep = 30 * kTicksPerSecond;
  static constexpr size_t kCapacity = 16384;

  // Starts looking for a neighbour, and gives its address if that is known already.
  using Solicit = std::function<std::optional<wire::Mac>(const wire::Gid&)>;

  explicit Neighbours(Solicit solicit) : solicit_(std::move(solicit)) {}

  // Throws ipc::Error: EINPROGRESS while it looks, and EHOSTUNREACH for a second after it has given up.
  wire::Mac find(const wire::Gid& address);
  // Ignores a neighbour that nobody has asked for, unless `expected` says that somebody soon will.
  void learn(const wire::Gid& address, const wire::Mac& mac, bool expected = false);
  // The next `find` looks again.
  void doubt(const wire::Gid& address);
  void doubt_all();
  void tick();

  // Whether paths should be found again. Every sweep says so, and the next forgets the neighbours that no path needed.
  bool take_change();

 private:
  struct Entry {
    std::optional<wire::Mac> mac;
    uint32_t age = 0;  // of the search
    bool used = true;
  };

  void sweep();

  Solicit solicit_;
  std::map<wire::Gid, Entry> entries_;
  uint32_t ticks_ = 0;
  bool changed_ = false;
  bool searches_lapsed_ = false;  // since the last sweep; a live path may still want one of them
};

}  // namespace roced::net
