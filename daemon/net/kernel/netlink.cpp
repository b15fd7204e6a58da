#include "daemon/net/kernel/netlink.h"

#include <net/if.h>
// The kernel's own version of that header must come second.
#include <libmnl/libmnl.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <map>

#include "daemon/net/address.h"
#include "ipc/support/error.h"

namespace roced::net {
namespace {

// A message's fixed header and its attributes.
template <class Header>
class Parsed {
 public:
  explicit Parsed(const nlmsghdr& message) : header(*static_cast<const Header*>(mnl_nlmsg_get_payload(&message))) {
    const auto keep = [](const nlattr* attribute, void* self) {
      static_cast<Parsed*>(self)->attributes_[mnl_attr_get_type(attribute)] = attribute;
      return int{MNL_CB_OK};
    };
    mnl_attr_parse(&message, sizeof(Header), keep, this);
  }

  std::span<const uint8_t> bytes(uint16_t type) const {
    const auto found = attributes_.find(type);
    if (found == attributes_.end()) return {};
    return {static_cast<const uint8_t*>(mnl_attr_get_payload(found->second)), mnl_attr_get_payload_len(found->second)};
  }
  template <class Value>
  std::optional<Value> get(uint16_t type) const {
    if (bytes(type).size() != sizeof(Value)) return std::nullopt;
    Value value;
    std::memcpy(&value, bytes(type).data(), sizeof value);
    return value;
  }
  std::optional<wire::Gid> address(uint16_t type, size_t skip = 0) const {
    const std::span<const uint8_t> value = bytes(type);
    if (value.size() != skip + 4 && value.size() != skip + 16) return std::nullopt;
    return wire::Gid::from_address(value.subspan(skip));
  }

  const Header& header;

 private:
  std::map<uint16_t, const nlattr*> attributes_;
};

std::string text_in(std::span<const uint8_t> bytes) { return {bytes.begin(), std::ranges::find(bytes, 0)}; }

void put_address(nlmsghdr* request, uint16_t type, const wire::Gid& address) {
  mnl_attr_put(request, type, bytes_of(address).size(), bytes_of(address).data());
}

KernelLink parse_link(const nlmsghdr& message) {
  const Parsed<ifinfomsg> link(message);
  // The kind is the first attribute within the link's information.
  const std::span<const uint8_t> information = link.bytes(IFLA_LINKINFO);
  const bool has_kind = information.size() > sizeof(nlattr) &&
                        mnl_attr_get_type(reinterpret_cast<const nlattr*>(information.data())) == IFLA_INFO_KIND;
  // IFF_RUNNING would do, but can lag a second behind the carrier.
  constexpr unsigned kCarrying = unsigned{IFF_UP} | IFF_LOWER_UP;
  const unsigned flags = link.header.ifi_flags & (kCarrying | IFF_DORMANT);
  return {.ifindex = static_cast<uint32_t>(link.header.ifi_index),
          .name = text_in(link.bytes(IFLA_IFNAME)),
          .kind = has_kind ? text_in(information.subspan(sizeof(nlattr))) : "",
          .ethernet = link.header.ifi_type == ARPHRD_ETHER,
          .up = flags == kCarrying,
          .mac = link.get<wire::Mac>(IFLA_ADDRESS).value_or(wire::Mac{}),
          .mtu = link.get<uint32_t>(IFLA_MTU).value_or(0),
          .receive_queues = link.get<uint32_t>(IFLA_NUM_RX_QUEUES).value_or(1)};
}

// A route's metrics are a list of attributes, and the hop limit may be among them.
uint8_t hop_limit_in(std::span<const uint8_t> metrics) {
  const auto keep = [](const nlattr* metric, void* found) {
    if (mnl_attr_get_type(metric) == RTAX_HOPLIMIT) *static_cast<uint8_t*>(found) = mnl_attr_get_u32(metric);
    return int{MNL_CB_OK};
  };
  uint8_t hop_limit = 0;
  if (!metrics.empty()) mnl_attr_parse_payload(metrics.data(), metrics.size(), keep, &hop_limit);
  return hop_limit;
}

KernelNeighbour parse_neighbour(const nlmsghdr& message) {
  constexpr int kSettled = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE;
  constexpr int kUsable = kSettled | NUD_STALE | NUD_DELAY | NUD_PROBE;
  const Parsed<ndmsg> neighbour(message);
  const int state = message.nlmsg_type == RTM_DELNEIGH ? NUD_NONE : neighbour.header.ndm_state;
  return {static_cast<uint32_t>(neighbour.header.ndm_ifindex), neighbour.address(NDA_DST).value_or(wire::Gid{}),
          (state & kUsable) != 0 ? neighbour.get<wire::Mac>(NDA_LLADDR) : std::nullopt, (state & kSettled) != 0};
}

ndmsg neighbour_header(uint32_t ifindex, const wire::Gid& address) {
  ndmsg header{};
  header.ndm_family = family_of(address);
  header.ndm_ifindex = static_cast<int>(ifindex);
  return header;
}

template <class Visit>
void for_each_message(const std::vector<char>& buffer, ssize_t size, const Visit& visit) {
  int left = static_cast<int>(size);
  for (const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data()); mnl_nlmsg_ok(message, left);
       message = mnl_nlmsg_next(message, &left)) {
    visit(*message);
  }
}

}  // namespace

Netlink::Netlink()
    : requests_(open(0)),
      news_(open(RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE |
                 RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE | 1U << (RTNLGRP_IPV6_RULE - 1) | 1U << (RTNLGRP_NEXTHOP - 1))),
      buffer_(65536) {}

Netlink::Socket Netlink::open(unsigned groups) {
  // The kernel has answered by the time a request is sent, so nothing ever needs to wait.
  Socket socket(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close);
  if (!socket || mnl_socket_bind(socket.get(), groups, MNL_SOCKET_AUTOPID) != 0) ipc::throw_errno("opening netlink");
  return socket;
}

template <class Header>
nlmsghdr* Netlink::begin(uint16_t type, uint16_t flags, const Header& header) {
  nlmsghdr* request = mnl_nlmsg_put_header(buffer_.data());
  request->nlmsg_type = type;
  request->nlmsg_flags = NLM_F_REQUEST | flags;
  request->nlmsg_seq = ++sequence_;
  std::memcpy(mnl_nlmsg_put_extra_header(request, sizeof header), &header, sizeof header);
  return request;
}

bool Netlink::ask(nlmsghdr* request, const Reader& read) {
  if (mnl_socket_sendto(requests_.get(), request, request->nlmsg_len) < 0) return false;
  std::optional<bool> agreed;
  while (!agreed) {
    const ssize_t size = mnl_socket_recvfrom(requests_.get(), buffer_.data(), buffer_.size());
    if (size <= 0) return false;
    for_each_message(buffer_, size, [&](const nlmsghdr& message) {
      if (message.nlmsg_seq != sequence_) return;
      if (message.nlmsg_type == NLMSG_DONE || message.nlmsg_type == NLMSG_ERROR) {
        agreed = *static_cast<const int*>(mnl_nlmsg_get_payload(&message)) == 0;
      } else if (read) {
        read(message);
      }
    });
  }
  return *agreed;
}

std::optional<KernelLink> Netlink::link(uint32_t ifindex, const std::string& name) {
  if (ifindex == 0 && name.size() >= IFNAMSIZ) return std::nullopt;
  ifinfomsg header{};
  header.ifi_index = static_cast<int>(ifindex);
  nlmsghdr* request = begin(RTM_GETLINK, NLM_F_ACK, header);
  if (ifindex == 0) mnl_attr_put_strz(request, IFLA_IFNAME, name.c_str());
  std::optional<KernelLink> link;
  ask(request, [&](const nlmsghdr& message) { link = parse_link(message); });
  return link;
}

std::vector<wire::Gid> Netlink::addresses(uint32_t ifindex) {
  std::vector<wire::Gid> ipv4;
  std::multimap<uint32_t, wire::Gid, std::greater<>> ipv6;  // by when they were made; listed newest first
  // A change during a dump can make it skip an address that is still there.
  bool interrupted = true;
  for (int attempt = 0; interrupted && attempt < 10; attempt++) {
    ipv4.clear();
    ipv6.clear();
    interrupted = false;
    ask(begin(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}), [&](const nlmsghdr& message) {
      interrupted |= (message.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
      const Parsed<ifaddrmsg> entry(message);
      const std::optional<wire::Gid> address = entry.address(entry.bytes(IFA_LOCAL).empty() ? IFA_ADDRESS : IFA_LOCAL);
      const bool ready = (entry.header.ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) == 0;
      if (entry.header.ifa_index != ifindex || !ready || !address || !is_unicast(*address)) return;
      if (address->is_ipv4()) return ipv4.push_back(*address);
      ipv6.emplace(entry.get<ifa_cacheinfo>(IFA_CACHEINFO).value_or(ifa_cacheinfo{}).cstamp, *address);
    });
  }
  std::transform(ipv6.rbegin(), ipv6.rend(), std::back_inserter(ipv4), [](const auto& entry) { return entry.second; });
  return ipv4;
}

uint32_t Netlink::holder_of(const wire::Gid& address) {
  uint32_t holder = 0;
  ask(begin_route(address, {}, 0, RTM_F_FIB_MATCH), [&](const nlmsghdr& message) {
    const Parsed<rtmsg> entry(message);
    if (entry.header.rtm_type == RTN_LOCAL) holder = entry.get<uint32_t>(RTA_OIF).value_or(0);
  });
  return holder;
}

nlmsghdr* Netlink::begin_route(const wire::Gid& destination, const wire::Gid& source, uint32_t ifindex,
                               unsigned flags) {
  rtmsg header{};
  header.rtm_family = family_of(destination);
  header.rtm_dst_len = 8 * bytes_of(destination).size();
  header.rtm_src_len = source.empty() ? 0 : header.rtm_dst_len;
  header.rtm_flags = flags;
  nlmsghdr* message = begin(RTM_GETROUTE, NLM_F_ACK, header);
  put_address(message, RTA_DST, destination);
  if (!source.empty()) put_address(message, RTA_SRC, source);
  if (ifindex != 0) mnl_attr_put_u32(message, RTA_OIF, ifindex);
  return message;
}

std::vector<uint32_t> Netlink::uplinks(const wire::Gid& destination, const wire::Gid& source) {
  std::vector<uint32_t> found;
  ask(begin_route(destination, source, 0, RTM_F_FIB_MATCH), [&](const nlmsghdr& message) {
    for (std::span rest = Parsed<rtmsg>(message).bytes(RTA_MULTIPATH); rest.size() >= sizeof(rtnexthop);) {
      const auto& hop = *reinterpret_cast<const rtnexthop*>(rest.data());
      if ((hop.rtnh_flags & (RTNH_F_DEAD | RTNH_F_LINKDOWN)) == 0) found.push_back(hop.rtnh_ifindex);
      rest = rest.subspan(std::clamp<size_t>(RTNH_ALIGN(hop.rtnh_len), sizeof hop, rest.size()));
    }
  });
  return found;
}

std::optional<KernelRoute> Netlink::route(const wire::Gid& destination, const wire::Gid& source, uint32_t ifindex) {
  const auto request = [&](unsigned flags) { return begin_route(destination, source, ifindex, flags); };
  std::optional<KernelRoute> route;
  ask(request(0), [&](const nlmsghdr& message) {
    const Parsed<rtmsg> entry(message);
    if (entry.header.rtm_type != RTN_UNICAST) return;
    route = {entry.get<uint32_t>(RTA_OIF).value_or(0), entry.address(RTA_GATEWAY), entry.address(RTA_PREFSRC),
             hop_limit_in(entry.bytes(RTA_METRICS))};
    if (!route->gateway) route->gateway = entry.address(RTA_VIA, sizeof(rtvia::rtvia_family));
  });
  if (!route || ifindex == 0) return route;
  // Given an interface, IPv4 takes an address with no route to be on that link, and IPv6 may choose another interface.
  if (route->ifindex != ifindex || (!route->gateway && !ask(request(RTM_F_FIB_MATCH), {}))) return std::nullopt;
  return route;
}

std::optional<KernelNeighbour> Netlink::neighbour(uint32_t ifindex, const wire::Gid& address) {
  nlmsghdr* request = begin(RTM_GETNEIGH, NLM_F_ACK, neighbour_header(ifindex, address));
  put_address(request, NDA_DST, address);
  std::optional<KernelNeighbour> neighbour;
  ask(request, [&](const nlmsghdr& message) { neighbour = parse_neighbour(message); });
  return neighbour;
}

bool Netlink::probe(uint32_t ifindex, const wire::Gid& address) {
  ndmsg header = neighbour_header(ifindex, address);
  header.ndm_flags = NTF_USE;
  nlmsghdr* request = begin(RTM_NEWNEIGH, NLM_F_ACK | NLM_F_CREATE, header);
  put_address(request, NDA_DST, address);
  return ask(request, {});
}

int Netlink::news_fd() const { return mnl_socket_get_fd(news_.get()); }

KernelNews Netlink::read_news(uint32_t ifindex) {
  KernelNews news;
  for (int batch = 0; batch < 256; batch++) {
    const ssize_t size = mnl_socket_recvfrom(news_.get(), buffer_.data(), buffer_.size());
    if (size < 0 && errno == EAGAIN) break;
    news.overflow |= size < 0;
    for_each_message(buffer_, std::max<ssize_t>(size, 0), [&](const nlmsghdr& message) {
      switch (message.nlmsg_type) {
        case RTM_NEWLINK:
        case RTM_DELLINK: news.link |= ifindex == 0 || parse_link(message).ifindex == ifindex; break;
        case RTM_NEWADDR:
        case RTM_DELADDR: news.link |= ifindex == 0 || Parsed<ifaddrmsg>(message).header.ifa_index == ifindex; break;
        case RTM_NEWNEIGH:
        case RTM_DELNEIGH:
          if (parse_neighbour(message).ifindex == ifindex) news.neighbours.push_back(parse_neighbour(message));
          break;
        case RTM_GETNEIGH: break;
        default: news.routes = true;
      }
    });
  }
  return news;
}

}  // namespace roced::net
