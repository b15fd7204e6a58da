#include "tools/cluster/links.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "ipc/support/fd.h"

namespace roced::tools::cluster {
namespace {

constexpr uint16_t kCreate = NLM_F_CREATE | NLM_F_EXCL;

ifinfomsg link_header(unsigned flags = 0) { return {AF_UNSPEC, 0, 0, 0, flags, flags}; }

int index_of(const std::string& name) { return static_cast<int>(if_nametoindex(name.c_str())); }

std::string bridge_of(uint32_t rail) { return "switch" + std::to_string(rail); }
std::string port_of(uint32_t host, uint32_t rail) { return name_of(host) + "-" + std::to_string(rail); }

uint8_t family_of(const std::string& address) { return address.find(':') != std::string::npos ? AF_INET6 : AF_INET; }

void put_address(nlmsghdr* request, uint16_t type, const std::string& text) {
  in6_addr address{};
  inet_pton(family_of(text), text.c_str(), &address);
  mnl_attr_put(request, type, family_of(text) == AF_INET ? sizeof(in_addr) : sizeof address, &address);
}

void put_mac(nlmsghdr* request, uint16_t type, uint32_t host, uint32_t rail) {
  mnl_attr_put(request, type, ETH_ALEN, mac_of(host, rail).data());
}

// The kernel's own link-local address would be ready a second after the start, and change the GID table under a running
// program. A kernel without IPv6 lacks the files.
void keep_link_local_off(const std::string& interface, bool with_ipv6) {
  std::ofstream("/proc/sys/net/ipv6/conf/" + interface + (with_ipv6 ? "/addr_gen_mode" : "/disable_ipv6")) << 1;
}

bool is_running(const char* name) {
  const ipc::Fd any = ipc::Fd::checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq request{};
  std::string_view(name).copy(request.ifr_name, IFNAMSIZ - 1);
  if (ioctl(any.get(), SIOCGIFFLAGS, &request) != 0) ipc::throw_errno(std::string("cannot look at ") + name);
  return (request.ifr_flags & IFF_RUNNING) != 0;
}

}  // namespace

Links::Links(const Shape& shape)
    : shape_(shape), socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close), buffer_(8192) {
  if (!socket_ || mnl_socket_bind(socket_.get(), 0, MNL_SOCKET_AUTOPID) != 0) ipc::throw_errno("opening netlink");
}

template <class Header>
nlmsghdr* Links::begin(uint16_t type, uint16_t flags, const Header& header) {
  nlmsghdr* request = mnl_nlmsg_put_header(buffer_.data());
  request->nlmsg_type = type;
  request->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
  std::memcpy(mnl_nlmsg_put_extra_header(request, sizeof header), &header, sizeof header);
  return request;
}

void Links::submit(nlmsghdr* request, const std::string& what, const char* module) {
  ssize_t size = mnl_socket_sendto(socket_.get(), request, request->nlmsg_len);
  if (size > 0) size = mnl_socket_recvfrom(socket_.get(), buffer_.data(), buffer_.size());
  if (size > 0 && mnl_cb_run(buffer_.data(), size, 0, 0, nullptr, nullptr) != MNL_CB_ERROR) return;
  if (module == nullptr || (errno != EOPNOTSUPP && errno != ENOENT)) ipc::throw_errno("cannot " + what);
  throw ipc::Error(EOPNOTSUPP, "cannot " + what + ": the kernel lacks a module; try `sudo modprobe " + module + "`");
}

void Links::set_up(const std::string& name, bool up) {
  nlmsghdr* request = begin(RTM_SETLINK, 0, ifinfomsg{AF_UNSPEC, 0, 0, 0, up ? unsigned{IFF_UP} : 0, IFF_UP});
  mnl_attr_put_strz(request, IFLA_IFNAME, name.c_str());
  submit(request, "change the state of " + name);
}

void Links::add_bridges() {
  keep_link_local_off("default", false);
  for (uint32_t rail = 0; rail < shape_.rails; rail++) {
    nlmsghdr* request = begin(RTM_NEWLINK, kCreate, link_header(IFF_UP));
    mnl_attr_put_strz(request, IFLA_IFNAME, bridge_of(rail).c_str());
    nlattr* info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "bridge");
    mnl_attr_nest_end(request, info);
    submit(request, "make the cluster's bridge", "bridge");
  }
}

void Links::set_rail(uint32_t rail, RailState state) {
  set_up(bridge_of(rail), state != RailState::kCut);
  for (uint32_t host = 0; host < shape_.hosts; host++) {
    if (index_of(port_of(host, rail)) != 0) set_up(port_of(host, rail), state != RailState::kDown);
  }
}

void Links::plug_in(uint32_t host, pid_t process) {
  for (uint32_t rail = 0; rail < shape_.rails; rail++) plug_in(host, rail, process);
}

void Links::plug_in(uint32_t host, uint32_t rail, pid_t process) {
  nlmsghdr* request = begin(RTM_NEWLINK, kCreate, link_header(IFF_UP));
  mnl_attr_put_strz(request, IFLA_IFNAME, port_of(host, rail).c_str());
  mnl_attr_put_u32(request, IFLA_MTU, kLinkMtu);
  mnl_attr_put_u32(request, IFLA_MASTER, index_of(bridge_of(rail)));
  nlattr* info = mnl_attr_nest_start(request, IFLA_LINKINFO);
  mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
  nlattr* data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
  nlattr* peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
  mnl_nlmsg_put_extra_header(request, sizeof(ifinfomsg));
  mnl_attr_put_strz(request, IFLA_IFNAME, interface_of(rail).c_str());
  mnl_attr_put_u32(request, IFLA_MTU, kLinkMtu);
  mnl_attr_put_u32(request, IFLA_NET_NS_PID, process);
  put_mac(request, IFLA_ADDRESS, host, rail);
  for (nlattr* nest : {peer, data, info}) mnl_attr_nest_end(request, nest);
  submit(request, "make the link of " + name_of(host), "veth");
}

void Links::unplug(uint32_t host) {
  for (uint32_t rail = 0; rail < shape_.rails; rail++) {
    nlmsghdr* request = begin(RTM_DELLINK, 0, link_header());
    mnl_attr_put_strz(request, IFLA_IFNAME, port_of(host, rail).c_str());
    submit(request, "remove the link of " + name_of(host));
  }
}

void Links::cut_off(uint32_t host, const std::vector<uint32_t>& others) {
  for (uint32_t rail = 0; rail < shape_.rails; rail++) filter(port_of(host, rail), others);
}

// The filter is classic BPF, which unlike eBPF needs no privilege outside the namespace.
void Links::filter(const std::string& port, const std::vector<uint32_t>& others) {
  constexpr uint32_t kLastByteOfSource = 2 * ETH_ALEN - 1;
  std::vector<sock_filter> code{{BPF_LD | BPF_B | BPF_ABS, 0, 0, kLastByteOfSource}};
  for (const uint32_t other : others) {
    code.push_back({BPF_JMP | BPF_JEQ, 0, 1, mac_of(other, 0).back()});
    code.push_back({BPF_RET, 0, 0, TC_ACT_SHOT});
  }
  code.push_back({BPF_RET, 0, 0, TC_ACT_OK});

  const int index = index_of(port);
  nlmsghdr* request =
      begin(RTM_NEWQDISC, NLM_F_CREATE, tcmsg{AF_UNSPEC, 0, 0, index, TC_H_MAKE(TC_H_CLSACT, 0), TC_H_CLSACT, 0});
  mnl_attr_put_strz(request, TCA_KIND, "clsact");
  submit(request, "filter the link " + port, "sch_ingress");

  const uint32_t first_for_all_protocols = TC_H_MAKE(1U << 16, htons(ETH_P_ALL));
  request = begin(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE,
                  tcmsg{AF_UNSPEC, 0, 0, index, 1, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS), first_for_all_protocols});
  mnl_attr_put_strz(request, TCA_KIND, "bpf");
  nlattr* options = mnl_attr_nest_start(request, TCA_OPTIONS);
  mnl_attr_put_u16(request, TCA_BPF_OPS_LEN, code.size());
  mnl_attr_put(request, TCA_BPF_OPS, code.size() * sizeof(sock_filter), code.data());
  mnl_attr_put_u32(request, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
  mnl_attr_nest_end(request, options);
  submit(request, "filter the link " + port, "cls_bpf");
}

void Links::add_address(uint32_t host, uint32_t rail, std::string (*address_for)(uint32_t host, uint32_t rail)) {
  const int interface = index_of(interface_of(rail));
  const uint8_t family = family_of(address_for(host, rail)), prefix = family == AF_INET ? 24 : 64;
  nlmsghdr* request =
      begin(RTM_NEWADDR, kCreate,
            ifaddrmsg{family, prefix, IFA_F_NODAD, RT_SCOPE_UNIVERSE, static_cast<uint32_t>(interface)});
  put_address(request, IFA_LOCAL, address_for(host, rail));
  submit(request, "give " + name_of(host) + " the address " + address_for(host, rail),
         family == AF_INET6 ? "ipv6" : nullptr);
  // The kernel limits learnt neighbours to 1,024 over all namespaces. With these, too, a partition heals at once.
  for (uint32_t other = 0; other < shape_.hosts; other++) {
    if (other == host) continue;
    request = begin(RTM_NEWNEIGH, kCreate, ndmsg{family, 0, 0, interface, NUD_PERMANENT, 0, 0});
    put_address(request, NDA_DST, address_for(other, rail));
    put_mac(request, NDA_LLADDR, other, rail);
    submit(request, "give " + name_of(host) + " its neighbours");
  }
}

void Links::configure(uint32_t host) {
  set_up("lo");
  for (uint32_t rail = 0; rail < shape_.rails; rail++) {
    keep_link_local_off(interface_of(rail), shape_.ipv6);
    set_up(interface_of(rail));
    add_address(host, rail, address_of);
    if (shape_.ipv6) add_address(host, rail, ipv6_address_of);
    if (shape_.ipv6) add_address(host, rail, link_local_of);
  }
  for (uint32_t rail = 0; rail < shape_.rails; rail++) {
    for (int tries = 0; !is_running(interface_of(rail).c_str()); tries++) {
      ipc::require(tries < 10'000, ENETDOWN, "a host's link did not come up");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

}  // namespace roced::tools::cluster
