// An XDP program: steers our RoCE frames to the AF_XDP socket of the queue on which they arrive.
#include "match.h"

enum { kVlanIdBits = 0x0FFF };

struct vlan_tag {
  __be16 control, type;
};

// By receive queue. The daemon sizes and fills it.
struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __type(key, __u32);
  __type(value, __u32);
} roced_sockets SEC(".maps");

static __always_inline bool is_ours(__be16 type, const void* ip, const void* end) {
  if (type == bpf_htons(ETH_P_IP)) return ip + sizeof(struct ipv4_and_udp) <= end && is_ours_ipv4(ip);
  return type == bpf_htons(ETH_P_IPV6) && ip + sizeof(struct ipv6_and_udp) <= end && is_ours_ipv6(ip);
}

SEC("xdp") int roced(struct xdp_md* frame) {
  const void* end = (void*)(long)frame->data_end;
  const struct ethhdr* ethernet = (void*)(long)frame->data;
  const struct vlan_tag* tag = (const void*)(ethernet + 1);
  if ((const void*)(tag + 1) > end) return XDP_PASS;

  // A tag that carries only a priority belongs to this interface. Any other belongs to a VLAN's.
  const bool ours = ethernet->h_proto != bpf_htons(ETH_P_8021Q)
                        ? is_ours(ethernet->h_proto, ethernet + 1, end)
                        : (tag->control & bpf_htons(kVlanIdBits)) == 0 && is_ours(tag->type, tag + 1, end);
  // A frame also passes if its queue has no socket.
  return ours ? bpf_redirect_map(&roced_sockets, frame->rx_queue_index, XDP_PASS) : XDP_PASS;
}
