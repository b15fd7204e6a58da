#include "daemon/net/xdp_filter.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <linux/if_link.h>

#include <algorithm>

#include "daemon/net/sieve.h"

namespace roced::net {
namespace {

// Just enough of an assembler that building Roced needs no BPF compiler. Jumps go only forward.
class Assembler {
 public:
  using Label = std::vector<size_t>;  // the jumps that wait for it

  void set(int to, int32_t value) { emit(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value); }
  void copy(int to, int from) { emit(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0); }
  void add(int to, int32_t value) { emit(BPF_ALU64 | BPF_ADD, to, 0, 0, value); }
  void load(int size, int to, int base, int offset) { emit(BPF_LDX | BPF_MEM | size, to, base, offset, 0); }
  void store(int base, int offset, int from) { emit(BPF_STX | BPF_MEM | BPF_W, base, from, offset, 0); }
  void store_value(int base, int offset, int32_t value) { emit(BPF_ST | BPF_MEM | BPF_W, base, 0, offset, value); }
  void load_map(int to, const ipc::Fd& map) {
    emit(BPF_LD | BPF_DW, to, BPF_PSEUDO_MAP_FD, 0, map.get());
    emit(0, 0, 0, 0, 0);
  }
  void call(bpf_func_id helper) { emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper); }
  void exit() { emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0); }

  void jump(Label& target) { jump_if(BPF_JA, 0, 0, target); }
  void jump_if(int test, int left, int32_t value, Label& target) {
    target.push_back(code.size());
    emit(BPF_JMP | test, left, 0, 0, value);
  }
  void jump_if_above(int left, int right, Label& target) {
    target.push_back(code.size());
    emit(BPF_JMP | BPF_JGT | BPF_X, left, right, 0, 0);
  }
  void place(const Label& label) {
    for (const size_t jump : label) code[jump].off = static_cast<int16_t>(code.size() - jump - 1);
  }

  std::vector<bpf_insn> code;

 private:
  void emit(int operation, int to, int from, int offset, int32_t value) {
    code.push_back({static_cast<uint8_t>(operation), static_cast<uint8_t>(to), static_cast<uint8_t>(from),
                    static_cast<int16_t>(offset), value});
  }
};

std::vector<bpf_insn> assemble_filter(const ipc::Fd& addresses, const ipc::Fd& sockets) {
  enum { kResult, kFirst, kSecond, kThird, kScratch, kField, kContext, kFrame, kEnd, kStack = 10 };
  constexpr int kType = offsetof(wire::Ethernet, type), kIp = sizeof(wire::Ethernet), kTag = 4;
  constexpr int kPort = offsetof(wire::Udp, destination_port), kKey = -int{sizeof(wire::Gid)};
  Assembler a;
  Assembler::Label pass, untagged, ipv6, look_up;
  const auto pass_if_shorter = [&](int bytes) {
    a.copy(kScratch, kFrame);
    a.add(kScratch, bytes);
    a.jump_if_above(kScratch, kEnd, pass);
  };
  const auto pass_if = [&](int size, int offset, int test, int32_t value) {
    a.load(size, kField, kFrame, offset);
    a.jump_if(test, kField, value, pass);
  };
  const auto copy_to_key = [&](int key_offset, int offset) {
    a.load(BPF_W, kField, kFrame, offset);
    a.store(kStack, kKey + key_offset, kField);
  };

  a.copy(kContext, kFirst);
  a.load(BPF_W, kFrame, kContext, offsetof(xdp_md, data));
  a.load(BPF_W, kEnd, kContext, offsetof(xdp_md, data_end));
  pass_if_shorter(kIp + kTag + sizeof(wire::Ipv4) + sizeof(wire::Udp));

  // A tag that carries only a priority belongs to this interface. Any other belongs to a VLAN's.
  a.load(BPF_H, kField, kFrame, kType);
  a.jump_if(BPF_JNE, kField, htons(kEtherTypeVlan), untagged);
  pass_if(BPF_H, kType + 2, BPF_JSET, htons(kVlanIdBits));
  a.add(kFrame, kTag);
  a.load(BPF_H, kField, kFrame, kType);
  a.place(untagged);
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
  pass_if_shorter(kIp + sizeof(wire::Ipv6) + sizeof(wire::Udp));
  pass_if(BPF_B, kIp + offsetof(wire::Ipv6, next_header), BPF_JNE, wire::kProtocolUdp);
  pass_if(BPF_H, kIp + sizeof(wire::Ipv6) + kPort, BPF_JNE, htons(wire::kRocePort));
  for (const int word : {0, 4, 8, 12}) copy_to_key(word, kIp + offsetof(wire::Ipv6, destination) + word);

  a.place(look_up);
  a.load_map(kFirst, addresses);
  a.copy(kSecond, kStack);
  a.add(kSecond, kKey);
  a.call(BPF_FUNC_map_lookup_elem);
  a.jump_if(BPF_JEQ, kResult, 0, pass);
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

ipc::Fd make_map(bpf_map_type type, const char* name, uint32_t key_bytes, uint32_t entries) {
  return ipc::Fd::checked(bpf_map_create(type, name, key_bytes, sizeof(uint32_t), entries, nullptr),
                          "making a BPF map");
}

}  // namespace

XdpFilter::XdpFilter(uint32_t queues, uint32_t most_addresses)
    : sockets_(make_map(BPF_MAP_TYPE_XSKMAP, "roced_sockets", sizeof(uint32_t), queues)),
      addresses_(make_map(BPF_MAP_TYPE_HASH, "roced_addresses", sizeof(wire::Gid), most_addresses)) {}

void XdpFilter::attach(uint32_t ifindex, bool or_generic) {
  const std::vector<bpf_insn> code = assemble_filter(addresses_, sockets_);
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

void XdpFilter::set_addresses(const std::vector<wire::Gid>& addresses) {
  for (const wire::Gid& address : admitted_) {
    if (!std::ranges::binary_search(addresses, address)) bpf_map_delete_elem(addresses_.get(), &address);
  }
  const uint32_t unused = 0;
  for (const wire::Gid& address : addresses) {
    // The map was allocated in full, so this cannot fail.
    if (!std::ranges::binary_search(admitted_, address))
      bpf_map_update_elem(addresses_.get(), &address, &unused, BPF_ANY);
  }
  admitted_ = addresses;
}

}  // namespace roced::net
