#pragma once

#include "daemon/net/kernel/netlink.h"
#include "daemon/net/port.h"
#include "daemon/net/udp/udp_queues.h"

namespace roced::net {

// A port that serves one of the host's addresses through UDP sockets, which the kernel routes.
class RoutedPort : public Port {
 public:
  explicit RoutedPort(const PortSetup& setup);

  std::optional<wire::Gid> next_hop(const wire::Gid& source, const wire::Gid& destination) override;
  wire::Mac mac_of(const wire::Gid& source, const wire::Gid& hop) override;
  std::optional<Offer> offer_for(const wire::Gid& destination) override;
  void carry(state::Image& image) override;
  void resume() override { listeners_.resume(); }

 private:
  // The kernel finds the neighbours.
  std::optional<wire::Mac> solicit(const wire::Gid& /*neighbour*/) override { return std::nullopt; }
  void subscribe(const wire::Gid& group, bool member) override;

  void open();
  void read_news();
  void follow_address();
  // Nothing if there is no route.
  std::optional<wire::Mac> uplinks_to(const wire::Gid& destination);

  const wire::Gid address_;
  Netlink netlink_;
  UdpListeners listeners_;
  const std::shared_ptr<Uplinks> uplinks_ = std::make_shared<Uplinks>();
  std::map<wire::Gid, wire::Mac> routes_;
};

}  // namespace roced::net
