// What the kernel knows of interfaces, addresses, routes and neighbours.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/wire/packet.h"

struct mnl_socket;
struct nlmsghdr;

namespace roced::net {

struct KernelLink {
  uint32_t ifindex = 0;
  std::string name, kind;
  bool ethernet = false, up = false;
  wire::Mac mac{};
  uint32_t mtu = 0, receive_queues = 1;
};

struct KernelRoute {
  uint32_t ifindex = 0;
  std::optional<wire::Gid> gateway, source;
  uint8_t hop_limit = 0;  // 0 if the route has none of its own
};

struct KernelNeighbour {
  uint32_t ifindex = 0;
  wire::Gid address;
  std::optional<wire::Mac> mac;  // nothing while the kernel has no usable one
  bool settled = false;          // confirmed lately, or set by hand
};

struct KernelNews {
  bool link = false;  // its state or its addresses
  bool routes = false;
  bool overflow = false;  // some news was lost
  std::vector<KernelNeighbour> neighbours;
};

// Throws ipc::Error only from its constructor.
class Netlink {
 public:
  Netlink();

  // By index, or by name if that is 0.
  std::optional<KernelLink> link(uint32_t ifindex, const std::string& name = {});
  // Those that are ready for use, oldest first.
  std::vector<wire::Gid> addresses(uint32_t ifindex);
  // A unicast route: through that interface unless it is 0, and from that address unless it is empty.
  std::optional<KernelRoute> route(const wire::Gid& destination, const wire::Gid& source, uint32_t ifindex);
  // Of a multipath route, the interfaces of those paths that have a carrier. Empty for any other route.
  std::vector<uint32_t> uplinks(const wire::Gid& destination, const wire::Gid& source);
  // The interface that has the address, or 0.
  uint32_t holder_of(const wire::Gid& address);
  std::optional<KernelNeighbour> neighbour(uint32_t ifindex, const wire::Gid& address);
  // Has the kernel find or confirm a neighbour. Fails without CAP_NET_ADMIN.
  bool probe(uint32_t ifindex, const wire::Gid& address);

  int news_fd() const;
  // About every interface, if that is 0.
  KernelNews read_news(uint32_t ifindex);

 private:
  using Socket = std::unique_ptr<mnl_socket, int (*)(mnl_socket*)>;
  using Reader = std::function<void(const nlmsghdr&)>;

  static Socket open(unsigned groups);
  template <class Header>
  nlmsghdr* begin(uint16_t type, uint16_t flags, const Header& header);
  nlmsghdr* begin_route(const wire::Gid& destination, const wire::Gid& source, uint32_t ifindex, unsigned flags);
  // Returns whether the kernel agreed.
  bool ask(nlmsghdr* request, const Reader& read);

  Socket requests_, news_;
  std::vector<char> buffer_;
  uint32_t sequence_ = 0;
};

}  // namespace roced::net
