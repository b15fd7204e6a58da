#include "daemon/net/kernel/bpf_filters.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include <algorithm>
#include <functional>

#include "daemon/net/kernel/bpf_assembler.h"
#include "daemon/net/queues/receive_filter.h"
#include "ipc/bounds.h"

namespace roced::net {
namespace {

enum Register { kResult, kFirst, kSecond, kThird, kFourth, kField, kContext, kFrame, kEnd, kStack = 10 };
constexpr int kType = offsetof(wire::Ethernet, type), kIp = sizeof(wire::Ethernet);
constexpr int kKey = -int{sizeof(wire::Gid)};  // on the stack

// Goes on only if the untagged frame at kFrame is UDP 4791 for one of the addresses. `on_ipv6` comes before any read
// past where IPv4's UDP header would end.
void match_roce(Assembler& a, const ipc::Fd& addresses, Assembler::Label& pass, const std::function<void()>& on_ipv6) {
  constexpr int kPort = offsetof(wire::Udp, destination_port);
  Assembler::Label ipv6, look_up;
  const auto pass_if = [&](int size, int offset, int test, int32_t value) {
    a.load(size, kField, kFrame, offset);
    a.jump_if(test, kField, value, pass);
  };
  const auto copy_to_key = [&](int key_offset, int offset) {
    a.load(BPF_W, kField, kFrame, offset);
    a.store(kStack, kKey + key_offset, kField);
  };

  a.load(BPF_H, kField, kFrame, kType);
  a.jump_if(BPF_JEQ, kField, htons(wire::kEtherTypeIpv6), ipv6);
  a.jump_if(BPF_JNE, kField, htons(wire::kEtherTypeIpv4), pass);

  pass_if(BPF_B, kIp, BPF_JNE, wire::Ipv4::kPlainHeader);
  pass_if(BPF_B, kIp + offsetof(wire::Ipv4, protocol), BPF_JNE, wire::kProtocolUdp);
  pass_if(BPF_H, kIp + offsetof(wire::Ipv4, fragment), BPF_JSET, htons(wire::Ipv4::kFragmentBits));
  pass_if(BPF_H, kIp + sizeof(wire::Ipv4) + kPort, BPF_JNE, htons(wire::kRocePort));
  a.store_value(kStack, kKey, 0);
  a.store_value(kStack, kKey + 4, 0);
  a.store_value(kStack, kKey + 8, static_cast<int32_t>(htonl(0xFFFF)));
  copy_to_key(12, kIp + offsetof(wire::Ipv4, destination));
  a.jump(look_up);

  a.place(ipv6);
  on_ipv6();
  pass_if(BPF_B, kIp + offsetof(wire::Ipv6, next_header), BPF_JNE, wire::kProtocolUdp);
  pass_if(BPF_H, kIp + sizeof(wire::Ipv6) + kPort, BPF_JNE, htons(wire::kRocePort));
  for (const int word : {0, 4, 8, 12}) copy_to_key(word, kIp + offsetof(wire::Ipv6, destination) + word);

  a.place(look_up);
  a.load_map(kFirst, addresses);
  a.copy(kSecond, kStack);
  a.add(kSecond, kKey);
  a.call(BPF_FUNC_map_lookup_elem);
  a.jump_if(BPF_JEQ, kResult, 0, pass);
}

std::vector<bpf_insn> assemble_steering(const ipc::Fd& addresses, const ipc::Fd& sockets) {
  constexpr int kTag = 4;
  Assembler a;
  Assembler::Label pass, untagged;
  const auto pass_if_shorter = [&](int bytes) {
    a.copy(kFourth, kFrame);
    a.add(kFourth, bytes);
    a.jump_if_above(kFourth, kEnd, pass);
  };
  a.copy(kContext, kFirst);
  a.load(BPF_W, kFrame, kContext, offsetof(xdp_md, data));
  a.load(BPF_W, kEnd, kContext, offsetof(xdp_md, data_end));
  pass_if_shorter(kIp + kTag + sizeof(wire::Ipv4) + sizeof(wire::Udp));

  // A tag that carries only a priority belongs to this interface. Any other belongs to a VLAN's.
  a.load(BPF_H, kField, kFrame, kType);
  a.jump_if(BPF_JNE, kField, htons(kEtherTypeVlan), untagged);
  a.load(BPF_H, kField, kFrame, kType + 2);
  a.jump_if(BPF_JSET, kField, htons(kVlanIdBits), pass);
  a.add(kFrame, kTag);
  a.place(untagged);
  match_roce(a, addresses, pass, [&] { pass_if_shorter(kIp + sizeof(wire::Ipv6) + sizeof(wire::Udp)); });

  a.load_map(kFirst, sockets);
  a.load(BPF_W, kSecond, kContext, offsetof(xdp_md, rx_queue_index));
  a.set(kThird, XDP_PASS);  // if that queue has no socket
  a.call(BPF_FUNC_redirect_map);
  a.exit();

  a.place(pass);
  a.set(kResult, XDP_PASS);
  a.exit();
  return a.code;
}

std::vector<bpf_insn> assemble_discarding(const ipc::Fd& addresses) {
  // The headers may lie in a fragment, so they are copied to the stack, with IP's aligned. An ACK is this long.
  constexpr int kHeaders = kIp + sizeof(wire::Ipv6) + sizeof(wire::Udp);
  static_assert((kHeaders - kIp) % 4 == 0);
  Assembler a;
  Assembler::Label pass;
  a.load(BPF_W, kField, kFirst, offsetof(__sk_buff, pkt_type));
  a.jump_if(BPF_JNE, kField, PACKET_HOST, pass);
  a.load(BPF_W, kField, kFirst, offsetof(__sk_buff, vlan_present));
  a.jump_if(BPF_JNE, kField, 0, pass);
  a.copy(kFrame, kStack);
  a.add(kFrame, kKey - kHeaders);
  a.set(kSecond, 0);
  a.copy(kThird, kFrame);
  a.set(kFourth, kHeaders);
  a.call(BPF_FUNC_skb_load_bytes);
  a.jump_if(BPF_JNE, kResult, 0, pass);
  match_roce(a, addresses, pass, [] {});
  a.set(kResult, TC_ACT_SHOT);
  a.exit();

  a.place(pass);
  a.set(kResult, TC_ACT_UNSPEC);
  a.exit();
  return a.code;
}

ipc::Fd make_map(bpf_map_type type, const char* name, uint32_t key_bytes, uint32_t entries) {
  return ipc::Fd::checked(bpf_map_create(type, name, key_bytes, sizeof(uint32_t), entries, nullptr),
                          "making a BPF map");
}

}  // namespace

AddressMap::AddressMap()
    : map_(make_map(BPF_MAP_TYPE_HASH, "roced_addresses", sizeof(wire::Gid), ipc::kMaxGids + ipc::kMaxGroups)) {}

void AddressMap::set(const std::vector<wire::Gid>& addresses) {
  for (const wire::Gid& address : admitted_) {
    if (!std::ranges::binary_search(addresses, address)) bpf_map_delete_elem(map_.get(), &address);
  }
  const uint32_t unused = 0;
  for (const wire::Gid& address : addresses) {
    // The map was allocated in full, so this cannot fail.
    if (!std::ranges::binary_search(admitted_, address)) bpf_map_update_elem(map_.get(), &address, &unused, BPF_ANY);
  }
  admitted_ = addresses;
}

XdpFilter::XdpFilter(uint32_t queues)
    : sockets_(make_map(BPF_MAP_TYPE_XSKMAP, "roced_sockets", sizeof(uint32_t), queues)) {}

void XdpFilter::attach(uint32_t ifindex, bool or_generic) {
  const std::vector<bpf_insn> code = assemble_steering(addresses.fd(), sockets_);
  const auto load = [&](uint32_t flags) {
    bpf_prog_load_opts options{};
    options.sz = sizeof options;
    options.prog_flags = flags;
    return bpf_prog_load(BPF_PROG_TYPE_XDP, "roced", "MIT", code.data(), code.size(), &options);
  };
  // Drivers forbid a large MTU unless the program accepts frames in pieces, which needs Linux 5.18.
  const int with_pieces = load(BPF_F_XDP_HAS_FRAGS);
  const ipc::Fd program = ipc::Fd::checked(with_pieces >= 0 ? with_pieces : load(0), "loading the XDP program");

  const auto link = [&](uint32_t mode) {
    bpf_link_create_opts options{};
    options.sz = sizeof options;
    options.flags = mode;
    return bpf_link_create(program.get(), static_cast<int>(ifindex), BPF_XDP, &options);
  };
  const int native = link(XDP_FLAGS_DRV_MODE);
  link_ = ipc::Fd::checked(native < 0 && or_generic ? link(XDP_FLAGS_SKB_MODE) : native, "attaching the XDP program");
}

void XdpFilter::set_socket(uint32_t queue, int socket) {
  if (bpf_map_update_elem(sockets_.get(), &queue, &socket, BPF_ANY) != 0) ipc::throw_errno("steering to a socket");
}

DiscardingFilter::DiscardingFilter(uint32_t ifindex) {
  constexpr auto kTcxIngress = static_cast<bpf_attach_type>(46);  // which older headers lack
  const std::vector<bpf_insn> code = assemble_discarding(addresses.fd());
  const ipc::Fd program =
      ipc::Fd::checked(bpf_prog_load(BPF_PROG_TYPE_SCHED_CLS, "roced", "MIT", code.data(), code.size(), nullptr),
                       "loading a tc program");
  link_ = ipc::Fd::checked(bpf_link_create(program.get(), static_cast<int>(ifindex), kTcxIngress, nullptr),
                           "attaching a tc program");
}

}  // namespace roced::net
