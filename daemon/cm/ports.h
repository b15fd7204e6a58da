#pragma once

#include <map>
#include <optional>

#include "daemon/state/image.h"
#include "daemon/wire/packet.h"

namespace roced::cm {

// Which ids hold which port numbers. They are the daemon's own, apart from TCP's and UDP's.
class Ports {
 public:
  static constexpr uint16_t kFirstEphemeral = 32768, kLastEphemeral = 60999;

  struct Binding {
    uint32_t id;
    wire::Gid ip;
    bool of_device;   // and so neither a wildcard nor a loopback address
    bool one_family;  // an IPv6 wildcard otherwise takes in IPv4
    bool shareable;
    bool listening = false;
  };

  explicit Ports(uint64_t seed) : next_(seed) {}

  // Port 0 asks for any. These two throw ipc::Error.
  uint16_t bind(uint16_t space, uint16_t port, const Binding& binding);
  void change(uint16_t space, uint16_t port, const Binding& wanted);
  void release(uint16_t space, uint16_t port, uint32_t id);
  std::optional<uint32_t> listener(uint64_t service, const wire::Gid& destination) const;
  bool is_bound(uint64_t service, const wire::Gid& destination) const;

  void carry(state::Image& image) { image.carry(bindings_, next_); }

 private:
  void require_free(uint64_t service, const Binding& wanted) const;

  std::multimap<uint64_t, Binding> bindings_;  // by service ID
  uint64_t next_;
};

}  // namespace roced::cm
