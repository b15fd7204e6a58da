// What both programs ask of a frame: is it UDP 4791 for one of our addresses?
#pragma once

// The BPF headers need the types of the kernel first.
// clang-format off
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <stdbool.h>
// clang-format on

enum { kRocePort = 4791, kIpv4FragmentBits = 0x3FFF };

struct ipv4_and_udp {
  struct iphdr ip;
  struct udphdr udp;
};

struct ipv6_and_udp {
  struct ipv6hdr ip;
  struct udphdr udp;
};

// A set of GIDs. The daemon sizes and fills it.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct in6_addr);
  __type(value, __u32);
} roced_addresses SEC(".maps");

static __always_inline bool is_ours_ipv4(const struct ipv4_and_udp* headers) {
  const struct iphdr* ip = &headers->ip;
  if (ip->version != 4 || ip->ihl != sizeof *ip / 4 || ip->protocol != IPPROTO_UDP) return false;
  if ((ip->frag_off & bpf_htons(kIpv4FragmentBits)) != 0 || headers->udp.dest != bpf_htons(kRocePort)) return false;
  const __be32 gid[4] = {0, 0, bpf_htonl(0xFFFF), ip->daddr};
  return bpf_map_lookup_elem(&roced_addresses, gid) != 0;
}

static __always_inline bool is_ours_ipv6(const struct ipv6_and_udp* headers) {
  if (headers->ip.nexthdr != IPPROTO_UDP || headers->udp.dest != bpf_htons(kRocePort)) return false;
  const struct in6_addr gid = headers->ip.daddr;
  return bpf_map_lookup_elem(&roced_addresses, &gid) != 0;
}

char roced_license[] SEC("license") = "MIT";
