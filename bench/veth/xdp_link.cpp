#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <sys/socket.h>
#include <xdp/xsk.h>

#include <array>

#include "bench/veth/link.h"
#include "ipc/support/fd.h"
#include "ipc/support/mapping.h"

namespace roced::perf {
namespace {

constexpr uint32_t kChunks = 2 * kBatch, kChunkBytes = 4096;

void check_xsk(int result, const char* what) {
  errno = -result;
  if (result != 0) ipc::throw_errno(what);
}

// A socket on an interface's first queue, with memory of its own.
struct Xsk {
  explicit Xsk(unsigned interface) {
    const xsk_umem_config layout{kChunks, kChunks, kChunkBytes, 0, 0};
    xsk_umem* new_umem = nullptr;
    check_xsk(xsk_umem__create(&new_umem, memory.data(), memory.size(), &empty, &sent, &layout), "xsk_umem__create");
    umem.reset(new_umem);
    const xsk_socket_config rings{kChunks, kChunks, {XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD}, 0, XDP_COPY};
    std::array<char, IF_NAMESIZE> name{};
    if_indextoname(interface, name.data());
    xsk_socket* new_socket = nullptr;
    check_xsk(xsk_socket__create(&new_socket, name.data(), 0, new_umem, &in, &out, &rings), "xsk_socket__create");
    socket.reset(new_socket);
  }

  int fd() const { return xsk_socket__fd(socket.get()); }

  ipc::Mapping memory = ipc::Mapping::anonymous(kChunks * kChunkBytes);
  xsk_ring_prod empty{}, out{};
  xsk_ring_cons sent{}, in{};
  std::unique_ptr<xsk_umem, int (*)(xsk_umem*)> umem{nullptr, xsk_umem__delete};
  std::unique_ptr<xsk_socket, void (*)(xsk_socket*)> socket{nullptr, xsk_socket__delete};
};

// Gives all that the interface receives to the socket, while the result is open.
ipc::Fd redirect(unsigned interface, int socket) {
  const ipc::Fd map = ipc::Fd::checked(bpf_map_create(BPF_MAP_TYPE_XSKMAP, "", 4, 4, 1, nullptr), "making a BPF map");
  const uint32_t key = 0;
  check_xsk(bpf_map_update_elem(map.get(), &key, &socket, BPF_ANY), "filling a BPF map");
  // return bpf_redirect_map(map, 0, XDP_DROP);
  const std::array<bpf_insn, 6> code{{{BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, map.get()},
                                      {},
                                      {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, key},
                                      {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, 0, 0, XDP_DROP},
                                      {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
                                      {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}};
  const ipc::Fd program = ipc::Fd::checked(
      bpf_prog_load(BPF_PROG_TYPE_XDP, "", "MIT", code.data(), code.size(), nullptr), "loading an XDP program");
  return ipc::Fd::checked(bpf_link_create(program.get(), static_cast<int>(interface), BPF_XDP, nullptr),
                          "attaching an XDP program");
}

class XdpLink : public Link {
 public:
  XdpLink(unsigned from, unsigned to, uint32_t frame_bytes)
      : sender_(from), receiver_(to), attachment_(redirect(to, receiver_.fd())), frame_bytes_(frame_bytes) {
    if (frame_bytes > kChunkBytes - XDP_PACKET_HEADROOM) throw std::invalid_argument("too large a frame for af_xdp");
    for (uint64_t chunk = 0; chunk < kChunks; chunk++) offer(chunk);
  }

  // Chunks are used in turn, and the kernel finishes with them in the same order.
  void send(const Visitor& fill) override {
    uint32_t index = 0;
    const uint32_t finished = xsk_ring_cons__peek(&sender_.sent, kChunks, &index);
    xsk_ring_cons__release(&sender_.sent, finished);
    in_flight_ -= finished;
    if (in_flight_ + kBatch <= kChunks && xsk_ring_prod__reserve(&sender_.out, kBatch, &index) == kBatch) {
      for (uint32_t i = 0; i < kBatch; i++, index++) {
        const uint64_t offset = index % kChunks * kChunkBytes;
        fill({sender_.memory.data() + offset, frame_bytes_});
        *xsk_ring_prod__tx_desc(&sender_.out, index) = {offset, frame_bytes_, 0};
      }
      xsk_ring_prod__submit(&sender_.out, kBatch);
      in_flight_ += kBatch;
    }
    if (sendto(sender_.fd(), nullptr, 0, MSG_DONTWAIT, nullptr, 0) < 0 && errno != EAGAIN && errno != EBUSY) {
      ipc::throw_errno("sendto");
    }
  }

  void receive(const Visitor& take) override {
    uint32_t index = 0;
    const uint32_t count = xsk_ring_cons__peek(&receiver_.in, kChunks, &index);
    for (uint32_t i = 0; i < count; i++) {
      const xdp_desc& frame = *xsk_ring_cons__rx_desc(&receiver_.in, index + i);
      take({receiver_.memory.data() + frame.addr, frame.len});
      offer(frame.addr / kChunkBytes);
    }
    xsk_ring_cons__release(&receiver_.in, count);
  }

 private:
  void offer(uint64_t chunk) {
    uint32_t index = 0;
    if (xsk_ring_prod__reserve(&receiver_.empty, 1, &index) != 1) throw std::runtime_error("the fill ring is full");
    *xsk_ring_prod__fill_addr(&receiver_.empty, index) = chunk * kChunkBytes;
    xsk_ring_prod__submit(&receiver_.empty, 1);
  }

  Xsk sender_, receiver_;
  ipc::Fd attachment_;
  uint32_t frame_bytes_, in_flight_ = 0;
};

}  // namespace

std::unique_ptr<Link> open_xdp_link(unsigned from, unsigned to, uint32_t frame_bytes) {
  return std::make_unique<XdpLink>(from, to, frame_bytes);
}

}  // namespace roced::perf
