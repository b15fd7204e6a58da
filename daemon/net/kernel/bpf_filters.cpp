#include "daemon/net/kernel/bpf_filters.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>

#include <algorithm>

#include "ipc/bounds.h"

// The compiled programs, from bpf/embed.
extern "C" const uint8_t roced_bpf_steer[], roced_bpf_discard[];
extern "C" const unsigned long roced_bpf_steer_bytes, roced_bpf_discard_bytes;

namespace roced::net {
namespace {

constexpr const char *kProgram = "roced", *kAddressMap = "roced_addresses", *kSocketMap = "roced_sockets";

}  // namespace

// We report failures ourselves, and some are expected.
BpfFilter::BpfFilter() : object_(nullptr, bpf_object__close) { libbpf_set_print(nullptr); }

void BpfFilter::open(std::span<const uint8_t> elf) {
  object_.reset();
  object_.reset(bpf_object__open_mem(elf.data(), elf.size(), nullptr));
  if (!object_) ipc::throw_errno("reading a BPF program");
  bpf_map__set_max_entries(bpf_object__find_map_by_name(object_.get(), kAddressMap), ipc::kMaxGids + ipc::kMaxGroups);
}

int BpfFilter::program_fd() const { return bpf_program__fd(bpf_object__find_program_by_name(object_.get(), kProgram)); }

void BpfFilter::set_addresses(const std::vector<wire::Gid>& addresses) {
  const int map = bpf_object__find_map_fd_by_name(object_.get(), kAddressMap);
  for (const wire::Gid& address : admitted_) {
    if (!std::ranges::binary_search(addresses, address)) bpf_map_delete_elem(map, &address);
  }
  const uint32_t unused = 0;
  for (const wire::Gid& address : addresses) {
    // The map was allocated in full, so this cannot fail.
    if (!std::ranges::binary_search(admitted_, address)) bpf_map_update_elem(map, &address, &unused, BPF_ANY);
  }
  admitted_ = addresses;
}

XdpFilter::XdpFilter(uint32_t queues) {
  const auto load = [&](uint32_t flags) {
    open({roced_bpf_steer, roced_bpf_steer_bytes});
    bpf_map__set_max_entries(bpf_object__find_map_by_name(object_.get(), kSocketMap), queues);
    bpf_program__set_flags(bpf_object__find_program_by_name(object_.get(), kProgram), flags);
    return bpf_object__load(object_.get()) == 0;
  };
  // Drivers forbid a large MTU unless the program accepts frames in pieces, which needs Linux 5.18.
  if (!load(BPF_F_XDP_HAS_FRAGS) && !load(0)) ipc::throw_errno("loading the XDP program");
}

void XdpFilter::attach(uint32_t ifindex, bool or_generic) {
  const auto link = [&](uint32_t mode) {
    bpf_link_create_opts options{};
    options.sz = sizeof options;
    options.flags = mode;
    return bpf_link_create(program_fd(), static_cast<int>(ifindex), BPF_XDP, &options);
  };
  const int native = link(XDP_FLAGS_DRV_MODE);
  const bool takes_pieces =
      (bpf_program__flags(bpf_object__find_program_by_name(object_.get(), kProgram)) & BPF_F_XDP_HAS_FRAGS) != 0;
  link_ = ipc::Fd::checked(
      native < 0 && or_generic ? link(XDP_FLAGS_SKB_MODE) : native,
      takes_pieces ? "attaching the XDP program" : "attaching the XDP program, which for a large MTU needs Linux 5.18");
}

void XdpFilter::set_socket(uint32_t queue, int socket) {
  const int map = bpf_object__find_map_fd_by_name(object_.get(), kSocketMap);
  if (bpf_map_update_elem(map, &queue, &socket, BPF_ANY) != 0) ipc::throw_errno("steering to a socket");
}

DiscardingFilter::DiscardingFilter(uint32_t ifindex) {
  constexpr auto kTcxIngress = static_cast<bpf_attach_type>(46);  // which older headers lack
  open({roced_bpf_discard, roced_bpf_discard_bytes});
  if (bpf_object__load(object_.get()) != 0) ipc::throw_errno("loading a tc program");
  link_ = ipc::Fd::checked(bpf_link_create(program_fd(), static_cast<int>(ifindex), kTcxIngress, nullptr),
                           "attaching a tc program, which needs Linux 6.6");
}

}  // namespace roced::net
