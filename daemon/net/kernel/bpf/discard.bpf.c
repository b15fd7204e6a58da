// A tc program: discards our RoCE frames, of which the packet sockets have their copy by then.
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include "match.h"

SEC("tc") int roced(struct __sk_buff* frame) {
  if (frame->pkt_type != PACKET_HOST || frame->vlan_present) return TC_ACT_UNSPEC;

  // The headers may lie in a fragment, so they are copied out. Even an ACK over IPv4 is long enough for this.
  union {
    struct ipv4_and_udp ipv4;
    struct ipv6_and_udp ipv6;
  } headers = {.ipv6 = {}};
  if (bpf_skb_load_bytes(frame, ETH_HLEN, &headers, sizeof headers) != 0) return TC_ACT_UNSPEC;

  const bool ours = frame->protocol == bpf_htons(ETH_P_IP)
                        ? is_ours_ipv4(&headers.ipv4)
                        : frame->protocol == bpf_htons(ETH_P_IPV6) && is_ours_ipv6(&headers.ipv6);
  return ours ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}
